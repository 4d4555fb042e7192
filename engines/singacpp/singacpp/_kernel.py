"""What all the engine's kernel classes share."""

import os
from typing import Any, TypeAlias, TypeVar

from singa.engine import Draw, Kernel, specs
from singacpp._native import lib
from singacpp._recorder import Recorder

S = TypeVar("S", bound=specs.Spec)
Wanted: TypeAlias = tuple[bool, ...]
Gradients: TypeAlias = tuple[Any, ...]

NO_DRAW = Draw(0, 0, 0)


class NativeKernel(Kernel[S]):
    """A kernel that is written in C, for float32. For replay, its Python may only allocate, make views and call C."""

    recorder: type[Recorder] | None = Recorder

    @classmethod
    def declines(cls, spec: S) -> str | None:
        return None if spec.dtype == "float32" else f"its kernels are for float32, not {spec.dtype}"

    def take_precision(self, product: specs.Product) -> int:
        """Round to bfloat16 if `product` permits it and the processor gains by it. Return the precision for C."""
        emulate = os.environ.get("SINGA_EMULATE_BFLOAT16") == "1"
        needed = lib.BFLOAT16_EMULATED if emulate else lib.BFLOAT16_NATIVE
        if product.precision == "bfloat16" and lib.bfloat16_support() >= needed:
            self.precision = "bfloat16"
        return int(getattr(lib, f"PRECISION_{self.precision.upper()}"))


class FusedKernel(NativeKernel[specs.Fused]):
    """A kernel for a run of layers."""

    def member(self, spec_class: type[S]) -> S:
        """Return the run's first spec of a class."""
        return next(member for member in self.spec.members if isinstance(member, spec_class))
