"""What all the engine's kernel classes share."""

import os
from typing import Any, TypeAlias, TypeVar

from singa.engine import Device, Draw, Kernel, specs
from singacpp._native import lib
from singacpp._recorder import Recorder

S = TypeVar("S", bound=specs.Spec)
Wanted: TypeAlias = tuple[bool, ...]
Gradients: TypeAlias = tuple[Any, ...]

NO_DRAW = Draw(0, 0, 0)


class NativeKernel(Kernel[S]):
    """A float32 kernel that is written in C.

    Replay repeats only the calls into C. So the Python of a subclass may only allocate, make views and call C, unless
    it sets `recorder` to None.
    """

    recorder: type[Recorder] | None = Recorder

    @classmethod
    def declines(cls, spec: S) -> str | None:
        return None if spec.dtype == "float32" else f"its kernels are for float32, not {spec.dtype}"

    def choose_precision(self, product: specs.Product) -> int:
        """Set `precision` to bfloat16 if `product` permits that and it is faster here. Return the enum value for C."""
        emulate = os.environ.get("SINGA_EMULATE_BFLOAT16") == "1"
        needed = lib.BFLOAT16_EMULATED if emulate else lib.BFLOAT16_NATIVE
        if product.precision == "bfloat16" and lib.bfloat16_support() >= needed:
            self.precision = "bfloat16"
        return int(getattr(lib, f"PRECISION_{self.precision.upper()}"))


class FusedKernel(NativeKernel[specs.Fused]):
    """A kernel for a fused run of layers."""

    def member(self, spec_class: type[S]) -> S:
        """Return the run's first member that is a `spec_class`."""
        return next(member for member in self.spec.members if isinstance(member, spec_class))


def members(spec: specs.Spec) -> tuple[Any, ...]:
    """Return the members of a fused spec, or else the spec alone."""
    return spec.members if isinstance(spec, specs.Fused) else (spec,)


class EpilogueKernel(NativeKernel[specs.Spec]):
    """A matrix product or a convolution, which can apply a relu as it stores its outputs."""

    def __init__(self, spec: specs.Spec, device: Device) -> None:
        super().__init__(spec, device)
        self._relu = any(member.kind == "relu" for member in members(spec))

    @classmethod
    def declines(cls, spec: specs.Spec) -> str | None:
        if any(member.kind == "relu" and member.negative_slope for member in members(spec)):
            return "only a plain relu is fused"
        return super().declines(spec)
