"""The `model` section of a run file."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import field
from pathlib import Path
from typing import Any

from singa import _checks, loss, zoo
from singa._blame import prefixed
from singa.config import Config
from singa.errors import ArgumentError, ArgumentTypeError, MissingFileError, SettingError
from singa.net import FeedForwardNet
from singa.run._data_info import DataInfo
from singa.run._onnx_net import onnx_net
from singa.run._paths import PathMap
from singa.zoo.internal import TextModel, classifier

_HIDDEN_FOR_TABLES = (256,)


class ModelConfig(Config):
    """A net of `singa.zoo`, ``onnx`` or ``file.py:function``, and its arguments. A plain string is the name."""

    name: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)

    _required = ("name",)

    def _merge(self, settings: Any, path: str, strict: bool) -> None:
        super()._merge({"name": settings} if isinstance(settings, str) else settings, path, strict)

    def _merged(self, key: str, value: Any, path: str, strict: bool) -> Any:
        return {} if key == "arguments" and value is None else super()._merged(key, value, path, strict)

    def _hint(self, key: object, path: str) -> str:
        return _checks.suggestion(key, self._entries()) or f" If the net takes it, write {path}arguments.{key}."

    def _map_paths(self, change: PathMap) -> None:
        file, _, function = (self.name or "").rpartition(":")
        if file:
            self.name = f"{change(file)}:{function}"
        weights = self.arguments.get("weights")
        if isinstance(weights, str) and os.path.exists(found := change(weights)):  # if not, it is a name on the hub
            self.arguments = {"weights": found}
        if str(self.name).lower() == "onnx" and isinstance(graph := self.arguments.get("file"), str):
            self.arguments = {"file": change(graph)}

    def _is_from_scratch(self, name: str) -> bool:
        return str(self.name).lower() == name and self.arguments.get("weights") is None

    def _fill_in_sizes(self, info: DataInfo, text_length: int | None) -> None:
        """Give a model of the zoo the sizes that follow from the data, unless `arguments` has them."""
        sizes: dict[str, Any] = {}
        if info.table and self._is_from_scratch("mlp"):  # its default size suits images, and would overfit a table
            sizes = {"hidden": list(_HIDDEN_FOR_TABLES)}
        elif text_length and self._is_from_scratch("gpt"):
            sizes = {"tokens": len(info.classes or ()), "positions": text_length}
        self.arguments = sizes | self.arguments

    def _build(self, info: DataInfo) -> FeedForwardNet:
        """Build the net. If its function takes `classes` or `input_shape`, they default to those of the data.

        For a regression, `classes` is the number of targets, and a net of the zoo gets the squared error.
        """
        function = self._function()
        signature = inspect.signature(function)
        offered = {"classes": len(info.classes) if info.classes else info.targets, "input_shape": info.input_shape}
        arguments = {key: value for key, value in offered.items() if key in signature.parameters and value is not None}
        arguments |= self.arguments
        try:
            signature.bind(**arguments)
        except TypeError as error:
            unknown = [key for key in self.arguments if key not in signature.parameters]
            hint = _checks.suggestion(unknown[0], signature.parameters) if unknown else ""
            raise SettingError(f"model.arguments do not fit {self.name}: {error}.{hint}") from None
        with prefixed("model: "):
            net = function(**arguments)
        has_own_loss = ":" in str(self.name) and not isinstance(net, TextModel)
        if isinstance(net, TextModel):
            model, net = net, classifier()
            net.add(model)
        if not isinstance(net, FeedForwardNet):
            raise ArgumentTypeError(f"model: {self.name} must return a FeedForwardNet, got {net!r:.80}.")
        if info.targets and not has_own_loss:
            net.loss, net.metric = loss.SquaredError(), None
        return net

    def _function(self) -> Callable[..., Any]:
        file, _, name = str(self.name).rpartition(":")
        if file:
            functions = {key: value for key, value in vars(_execute(Path(file))).items() if callable(value)}
            if name not in functions:
                raise ArgumentError(f"model: {file} has no function {name!r}.{_checks.suggestion(name, functions)}")
        else:
            functions, name = {key: getattr(zoo, key) for key in zoo.__all__} | {"onnx": onnx_net}, name.lower()
            if name.endswith(".onnx"):
                raise ArgumentError(f"model: write {{name: onnx, arguments: {{file: {self.name}, features: VALUE}}}}.")
            if name not in functions:
                raise ArgumentError(
                    f"model must be file.py:function or one of {', '.join(functions)}, got {self.name!r}."
                    + _checks.suggestion(name, functions)
                )
        found: Callable[..., Any] = functions[name]
        return found


def _execute(file: Path) -> Any:
    """Run a Python file as a module that can import its neighbours."""
    spec = importlib.util.spec_from_file_location(f"_singa_model_{file.stem}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise MissingFileError(f"model: there is no Python file {file}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    spec.loader.exec_module(module)
    return module
