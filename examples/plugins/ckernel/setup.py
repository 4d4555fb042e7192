from setuptools import setup

setup(cffi_modules=["build_softmax.py:ffi"])
