"""Hands the extension modules to build_native.py; all other metadata is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))
import build_native


def extensions(isas: list[str]) -> list[Extension]:
    return [Extension(f"singacpp._{name}", [], py_limited_api=True) for name in ("probe", *isas)]


class BuildKernels(build_ext):
    def run(self) -> None:
        if self.editable_mode:
            wanted = {extension.name for extension in extensions(build_native.editable_isas())}
            self.extensions = [extension for extension in self.extensions if extension.name in wanted]
        super().run()

    def build_extension(self, ext: Extension) -> None:
        objects = build_native.OBJECTS if self.editable_mode else Path(self.build_temp)
        build_native.build(ext.name.removeprefix("singacpp._"), Path(self.get_ext_fullpath(ext.name)), objects)


setup(
    ext_modules=extensions(build_native.target_isas()),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
