"""The optimizer update. The numbered stages are those of `specs.Update`."""

import math
from collections.abc import Sequence

import numpy as np

from singa.engine import specs
from singa.engine._reference.common import Reference, Result, double
from singa.engine.device import Array


class Update(Reference[specs.Update]):
    def forward(
        self,
        w: Array,
        g: Array,
        s0: Array,
        s1: Array,
        s2: Array,
        step: specs.Step,
        scale: Array,
        rows: Array,
        ages: Array,
    ) -> Result:
        arrays = [w, s0, s1, s2][: 1 + self.spec.states]
        if rows is None:
            self._apply(g, step, scale, 1, *arrays)
        else:
            touched = [array[rows] for array in arrays]
            self._apply(g, step, scale, ages[:, None], *touched)
            for array, values in zip(arrays, touched, strict=True):
                array[rows] = values
        return None, None

    def _apply(self, g: Array, step: specs.Step, scale: Array, k: Array, w: Array, *state: Array) -> None:
        rule = self.spec.rule
        if rule != "decay":  # 1
            g = g if scale is None else g * scale
            g = g if step.clip == math.inf else np.clip(g, -step.clip, step.clip)
            g = g + step.l2 * w if step.l2 else g
        if step.weight_decay and rule != "lamb":  # 2
            w *= (1 - step.rate * step.weight_decay) ** k
        if rule != "decay":  # 3
            w -= getattr(self, f"_{rule}")(w, g, step, k, *state)
        if step.shrink_l1 or step.shrink_l2:  # 4
            rate = step.rate * k
            w[...] = np.sign(w) * np.maximum(abs(w) - rate * step.shrink_l1, 0) / (1 + rate * step.shrink_l2)

    # `_apply` finds these methods by the rule's name. Each updates its state, and returns what to subtract from `w`.

    def _sgd(self, w: Array, g: Array, step: specs.Step, k: Array, *state: Array) -> Array:
        change = step.rate * g
        if not self.spec.momentum:
            return change
        velocity = _blend(state[0], step.momentum, change)
        return step.momentum * velocity + change if self.spec.nesterov else velocity

    def _adagrad(self, w: Array, g: Array, step: specs.Step, k: Array, *state: Array) -> Array:
        return step.rate * g / np.sqrt(_blend(state[0], 1, g * g) + step.epsilon)

    def _rmsprop(self, w: Array, g: Array, step: specs.Step, k: Array, *state: Array) -> Array:
        spec, rho = self.spec, step.beta_2
        variance = _blend(state[0], rho**k, (1 - rho) * g * g)
        if spec.centered:
            variance = np.maximum(variance - _blend(state[1], rho**k, (1 - rho) * g) ** 2, 0)
        root = np.sqrt(variance + step.epsilon) if spec.epsilon_inside else np.sqrt(variance) + step.epsilon
        change = step.rate * g / root
        return _blend(state[-1], step.momentum, change) if spec.momentum else change

    def _adam(self, w: Array, g: Array, step: specs.Step, k: Array, *state: Array) -> Array:
        first, second = _moments(g, step, *state[:2])
        if self.spec.amsgrad:
            second = np.maximum(state[2], second, out=state[2])
        return step.rate * math.sqrt(step.correction_2) / step.correction_1 * first / (np.sqrt(second) + step.epsilon)

    def _lamb(self, w: Array, g: Array, step: specs.Step, k: Array, *state: Array) -> Array:
        first, second = _moments(g, step, *state)
        u = first / step.correction_1 / (np.sqrt(second / step.correction_2) + step.epsilon) + step.weight_decay * w
        if not self.spec.trust_ratio:
            return step.rate * u
        w_norm, u_norm = float(np.linalg.norm(double(w))), float(np.linalg.norm(double(u)))
        return step.rate * (w_norm / u_norm if w_norm and u_norm else 1) * u


def _blend(state: Array, keep: Array, new: Array) -> Array:
    """``state = keep · state + new``, in place."""
    state *= keep
    state += new
    return state


def _moments(g: Array, step: specs.Step, first: Array, second: Array) -> tuple[Array, Array]:
    return _blend(first, step.beta_1, (1 - step.beta_1) * g), _blend(second, step.beta_2, (1 - step.beta_2) * g * g)


class Updates(Reference[specs.Updates]):
    def forward(self, kept: None, steps: Sequence[specs.Step], scale: Array, *arrays: Array) -> Result:
        gradients, stored = arrays[: len(self.spec.members)], arrays[len(self.spec.members) :]
        for index, (member, choice) in enumerate(zip(self.spec.members, self.spec.choices, strict=True)):
            w, s0, s1, s2 = stored[4 * index : 4 * index + 4]
            g = gradients[index].reshape(w.shape)
            Update(member, self.device).forward(w, g, s0, s1, s2, steps[choice], scale, None, None)
        return None, None
