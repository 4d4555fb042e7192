"""Layers that are defined by the operations they record, so that the graph gives their backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from singa import graph
from singa._overrides import is_customised
from singa.graph import Parameter
from singa.layer import _by_hand
from singa.layer._base import Layer, is_training
from singa.layer._by_hand import ForwardPass
from singa.layer._history import History
from singa.proto.model_pb2 import kEval
from singa.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def with_documented_keywords(method: F) -> F:
    """Let a method take its arguments by the names that SINGA's manual gives them for the layer's class."""

    @functools.wraps(method)
    def renaming(self: TracedLayer, *args: Any, **kwargs: Any) -> Any:
        return method(self, *args, **{self._keywords.get(name, name): value for name, value in kwargs.items()})

    return cast("F", renaming)


class TracedLayer(Layer):
    """The base of `Module` and the built-in layers. It derives `forward` and `backward` from recorded operations.

    A call, ``layer(x)``, goes to `_record_call`. SINGA's ``layer.forward(flag, x)`` goes to `_forward_inputs` and then
    to `_record_forward`, which in training runs under a tape that `backward` uses.
    """

    _keywords: ClassVar[dict[str, str]] = {}
    """From the argument names in SINGA's manual to ours, for `setup`, `forward` and `backward`."""
    _ignores_flag: ClassVar = False
    """SINGA's layer of this name accepts any flag. Here, all but False and `kEval` then mean training."""
    _stacks_passes: ClassVar = False
    """Several training forwards may be followed by their backwards, in reverse order."""
    _takes_empty_gradients: ClassVar = False
    """`backward` accepts an empty Tensor as the gradient of a recurrent state."""
    _history = History()

    def _record_call(self, *inputs: Any, **options: Any) -> Any:
        """Record the outputs of a call."""
        raise NotImplementedError

    def _forward_inputs(self, x: Any) -> Any:
        """The input of `forward` as an Array, or a list of them, of the layer's dtype and on its device."""
        raise NotImplementedError

    def _record_forward(self, x: Any) -> Any:
        """Record the output of `forward`, from what `_forward_inputs` gave."""
        raise NotImplementedError

    @with_documented_keywords
    def forward(self, flag: bool | int, x: Any) -> Any:
        y, saved = self._forward_by_hand(self._is_training(flag), x)
        history = self._history
        self._history = (
            history.after_training(saved, stacks=self._stacks_passes) if saved else history.after_evaluation()
        )
        return y

    @with_documented_keywords
    def backward(self, flag: bool | int, dy: Any) -> tuple[Any, list[Tensor]]:
        saved: ForwardPass = self._history.latest(f"{self.name}: ")
        result = saved.backward(dy)
        self._history = self._history.after_backward()
        return result

    def _forward_by_hand(self, training: bool, x: Any) -> tuple[Any, ForwardPass | None]:
        def record() -> tuple[Any, Any, ForwardPass | None]:
            inputs = self._forward_inputs(x)
            if not training:
                return inputs, self._record_forward(inputs), None
            with graph.Tape() as tape:
                inputs = graph.map_arrays(lambda item: tape.watch(item) if item.dtype.kind == "f" else item, inputs)
                y = self._record_forward(inputs)
            return inputs, y, ForwardPass(self, tape, inputs, y)

        inputs, y, saved = self._call_in_scope(training, record)
        if isinstance(y, graph.Array):
            return _by_hand.as_tensor(self, y, graph.arrays_in(inputs), graph.arrays_in(x)), saved
        return graph.map_arrays(graph.to_plain, y), saved

    def _apply(self, *inputs: Any, **options: Any) -> Any:
        return super()._apply(*inputs) if self._has_own_passes() else self._record_call(*inputs, **options)

    def _has_own_passes(self) -> bool:
        """Whether the user has overridden `forward` or `backward`, so that the layer must run as an opaque one."""
        return is_customised(self, TracedLayer, "forward", "backward")

    def _only_reshapes(self) -> bool:
        """Whether both passes hand on the values that they get, in another shape."""
        return False

    def _is_training(self, flag: Any) -> bool:
        if self._ignores_flag and not (isinstance(flag, int | np.integer | np.bool_) and flag in (False, kEval)):
            return True
        return is_training(flag)

    def _differentiable(self) -> list[Parameter]:
        """The parameters whose gradients `backward` returns."""
        return self._parameters()

    def _move(self, device: Any, dtype: Any) -> None:
        if device is not self._device or dtype != self._dtype:
            self._history = History()
        super()._move(device, dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        """Invalidate replays when a public setting, such as a dropout rate, a child or a method is replaced."""
        old = vars(self).get(name, getattr(type(self), name, value))
        super().__setattr__(name, value)
        if name[0] == "_" or name == "has_setup" or old is value:
            return
        is_setting = any(isinstance(item, Real | np.bool_ | str | Layer) or callable(item) for item in (old, value))
        if is_setting and not ((trace := graph.active()) and trace.replay_info):
            self._invalidate()

    def __getstate__(self) -> dict[str, Any]:
        """Copies leave out saved activations, which belong to one process and one call."""
        return vars(self) | {"_history": History()}
