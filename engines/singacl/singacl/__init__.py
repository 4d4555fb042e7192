"""The OpenCL engine: ``layer.engine = "singacl"``. Other engines for OpenCL devices run on its `OpenCLDevice`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from singacl._device import OpenCLDevice
else:

    def __getattr__(name):
        """Every singa program imports this package, so PyOpenCL is imported only when the device is needed."""
        if name != "OpenCLDevice":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from singacl._device import OpenCLDevice

        return OpenCLDevice


__all__ = ["OpenCLDevice"]
