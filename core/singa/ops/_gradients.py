"""Function transformations: gradients, and `compile`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from singa import _checks, graph
from singa._blame import warn
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from singa.graph import Array
from singa.ops._operands import asarray
from singa.tensor import Tensor
from singa.tensor.internal import empty_tensor, storage_of

P = ParamSpec("P")
R = TypeVar("R")


def value_and_grad(
    f: Callable[..., Any], parameters: Mapping[str, Any] | None = None, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that takes `f`'s arguments and returns ``(value, gradient)``. `f` must return one number.

    The gradient is with respect to `f`'s first argument, which is an array or a list or dict of arrays, and has the
    same structure.

    With `parameters`, a dict such as ``model.named_parameters()``, the gradient is with respect to those instead, and
    layers run in training mode unless told otherwise. A static parameter's gradient is the empty ``Tensor()``, which
    optimizers skip.

    With `has_aux`, `f` returns ``(number, anything)``, and that pair is the value.

    >>> from singa import ops
    >>> value, gradient = value_and_grad(lambda x: ops.sum(x * x))(ops.asarray([1.0, 2.0]))
    >>> float(value), gradient.tolist()
    (5.0, [2.0, 4.0])
    """
    _require_function("value_and_grad", f)
    _checks.boolean("has_aux", has_aux)
    if parameters is not None:
        _tensors_of(parameters)

    @graph.traced
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        trace = graph.current()
        was_training = trace.training
        if parameters is None:
            tape, args, sources = _watch_first(args)
        else:
            sources = _tensors_of(parameters)
            storages = {storage_of(tensor) for tensor in sources if not _is_static(tensor)}
            tape = graph.Tape(storages.__contains__)
            trace.training = True if was_training is None else was_training
        try:
            with tape:
                result = f(*args, **kwargs)
        finally:
            trace.training = was_training
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ArgumentTypeError(f"With has_aux, the function must return a pair, got {_checks.kind_of(result)}.")
        value = _one_number(result[0] if has_aux else result)
        found = tape.gradients([(value, graph.one_like(value))], sources)
        gradients = map(_gradient_or_zeros, sources, found)
        shaped = (
            graph.with_arrays(args[0], gradients)
            if parameters is None
            else dict(zip(parameters, gradients, strict=True))
        )
        return ((value, result[1]) if has_aux else value), shaped

    return value_and_gradient


def grad(
    f: Callable[..., Any], parameters: Mapping[str, Any] | None = None, *, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, but the function returns only the gradient, or with `has_aux` ``(gradient, anything)``.

    >>> from singa import ops
    >>> float(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    _require_function("grad", f)
    both = value_and_grad(f, parameters, has_aux=has_aux)

    @graph.traced  # so that the value is not computed if the gradient does not need it
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


@graph.traced
def stop_gradient(x: Any, /) -> Array:
    """The values of `x`, as a constant for every gradient that is being taken.

    >>> float(grad(lambda x: x * stop_gradient(x))(3.0))
    3.0
    """
    return graph.stop_gradient(asarray(x))


def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Give a function a gradient of its own. `f` returns ``(result, backward)``.

    `backward` takes the gradient of the result, or one gradient for each array if the result is a tuple. It returns a
    gradient, or None, for each array among `f`'s positional arguments. Both `f` and `backward` may compute with NumPy,
    except under `compile`.

    >>> from singa import ops
    >>> @custom_gradient
    ... def straight_through(x):
    ...     return ops.round(x), lambda dy: dy
    >>> float(grad(lambda x: 3 * straight_through(x))(0.2))
    3.0
    """
    _require_function("custom_gradient", f)
    name = getattr(f, "__name__", "The function")

    @graph.traced
    @functools.wraps(f)
    def with_own_gradient(*args: Any, **kwargs: Any) -> Any:
        inputs = [asarray(x) for x in graph.arrays_in(args)]
        # Only a second derivative has to differentiate what `f` computes.
        is_nested = len(graph.current().watches) > 1
        given = inputs if is_nested else [graph.stop_gradient(x) for x in inputs]
        returned = f(*graph.with_arrays(args, iter(given)), **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise ArgumentTypeError(f"{name} has a custom_gradient, so it must return (result, backward function).")
        results = [asarray(y) for y in graph.arrays_in(returned[0])]
        if not is_nested and any(map(graph.is_differentiated, results)):
            raise StateError(f"{name} uses a differentiated array that is no positional argument. Pass it as one.")
        floats = [y for y in results if y.dtype.kind == "f"]

        def backward(dys: list[Array | None], wanted: list[bool]) -> list[Array | None]:
            filled = [graph.zeros_like(y) if dy is None else dy for y, dy in zip(floats, dys, strict=True)]
            return _checked_gradients(name, returned[1](*filled), inputs)

        attached = iter(graph.with_gradient(floats, inputs, backward))
        return graph.with_arrays(returned[0], (next(attached) if y.dtype.kind == "f" else y for y in results))

    return with_own_gradient


def compile(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, with its Python run once for each set of shapes. Later calls replay the same operations, with the same bits.

    Parameters, random numbers and layers' settings are read afresh at each call. Everything else that `f` reads is
    fixed at the first call, and `f` cannot read an array's values. Each new value of an argument that is not an array
    counts as a new set of shapes, so pass a number that keeps changing as an array, such as ``np.float32(beta)``. The
    programs for the latest 64 sets are kept.

    >>> from singa import ops
    >>> slope = ops.compile(ops.grad(lambda x: ops.sum(x * x)))
    >>> float(slope(ops.asarray(3.0))), float(slope(ops.asarray(5.0)))
    (6.0, 10.0)
    """
    _require_function("compile", f)
    replays = graph.Replays(on_refusal=_warn_of_no_replay)

    def on_arrays(args: Any, kwargs: Any) -> Any:
        args, kwargs = graph.map_arrays(asarray, (args, kwargs))
        return f(*args, **kwargs)

    @functools.wraps(f)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if graph.active():  # it is part of a larger trace
            return on_arrays(args, kwargs)
        return replays(on_arrays, *graph.map_arrays(_as_array_or_tensor, (args, kwargs)))

    return cast("Callable[P, R]", compiled)


def _as_array_or_tensor(x: Any) -> Any:
    """Convert another library's array now, since the trace would take its dtype and device as final."""
    return x if isinstance(x, Array | Tensor) else asarray(x)


def _warn_of_no_replay(reason: str) -> None:
    warn(f"ops.compile runs this function's Python at every call, because {reason}.")


def _require_function(what: str, f: object) -> None:
    if not callable(f):
        raise ArgumentTypeError(f"{what} takes a function, got {_checks.kind_of(f)}.")


def _is_static(source: Array | Tensor) -> bool:
    return isinstance(source, Tensor) and storage_of(source).spec is not None and storage_of(source).spec.is_static


def _tensors_of(parameters: Any) -> list[Any]:
    if not isinstance(parameters, Mapping):
        raise ArgumentTypeError(
            f"parameters must be a dict such as model.named_parameters(), got {_checks.kind_of(parameters)}."
        )
    if not parameters:
        raise ArgumentError("parameters is empty. Layers make theirs at their first call, so call the model once.")
    tensors = [x.tensor if isinstance(x, graph.ParameterArray) else x for x in parameters.values()]
    for name, tensor in zip(parameters, tensors, strict=True):
        if not isinstance(tensor, Tensor) or storage_of(tensor).array.dtype.kind != "f":
            raise ArgumentTypeError(
                f"The parameter {name!r} must be a floating-point Tensor, got {_checks.kind_of(tensor)}. "
                "For the gradient of other arrays, pass them as the function's first argument."
            )
    return tensors


def _watch_first(args: tuple[Any, ...]) -> tuple[graph.Tape, tuple[Any, ...], list[Any]]:
    """A tape that watches the first argument, the arguments to call the function with, and the gradient's sources."""
    if not args:
        raise ArgumentTypeError("The gradient is with respect to the first positional argument, but there is none.")
    first = _with_numbers_as_arrays(args[0])
    given = [x.tensor if isinstance(x, graph.ParameterArray) else x for x in graph.arrays_in(first)]
    if not given:
        raise ArgumentTypeError(f"The first argument must hold arrays to differentiate, got {args[0]!r:.80}.")
    # A parameter is watched by its storage, since the function may read it through its layer instead of the argument.
    is_parameter = [isinstance(x, Tensor) and storage_of(x).spec is not None for x in given]
    storages = {storage_of(x) for x, found in zip(given, is_parameter, strict=True) if found and not _is_static(x)}
    with graph.Tape(storages.__contains__) as tape:
        arrays = [asarray(x) if found else tape.watch(asarray(x)) for x, found in zip(given, is_parameter, strict=True)]
    for x in arrays:
        if x.dtype.kind != "f":
            raise ArgumentTypeError(f"Only floating-point arrays have gradients, but the first argument has {x.dtype}.")
    sources = [x if found else array for x, array, found in zip(given, arrays, is_parameter, strict=True)]
    return tape, (graph.with_arrays(first, iter(arrays)), *args[1:]), sources


def _with_numbers_as_arrays(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _with_numbers_as_arrays(item) for key, item in tree.items()}
    if type(tree) in (tuple, list):
        return type(tree)(map(_with_numbers_as_arrays, tree))
    return asarray(tree) if type(tree) in (int, float) else tree


def _one_number(result: Any) -> Array:
    if not isinstance(result, Array):
        hint = " To return more, pass has_aux=True." if isinstance(result, tuple | list) else ""
        raise ArgumentTypeError(
            f"The function must return an array made with singa.ops, got {_checks.kind_of(result)}, "
            f"through which no gradient flows.{hint}"
        )
    if result.size != 1 or result.dtype.kind != "f":
        raise ShapeError(
            f"The function must return one floating-point number, got {result.dtype} of shape {result.shape}. "
            "Take its ops.mean or ops.sum."
        )
    return result


def _gradient_or_zeros(source: Array | Tensor, gradient: Array | None) -> Array | Tensor:
    if _is_static(source):
        return empty_tensor()
    return graph.zeros_like(asarray(source)) if gradient is None else gradient


def _checked_gradients(name: str, returned: Any, inputs: Sequence[Array]) -> list[Array | None]:
    found = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(found) != len(inputs):
        raise ShapeError(f"The backward function of {name} must return {len(inputs)} gradients, got {len(found)}.")
    gradients: list[Array | None] = []
    for position, (given, x) in enumerate(zip(found, inputs, strict=True)):
        if given is None or x.dtype.kind != "f":
            gradients.append(None)
            continue
        gradient = asarray(given, dtype=x.dtype, device=x.device)
        if gradient.shape != x.shape:
            raise ShapeError(
                f"The backward function of {name} gave a gradient of shape {gradient.shape} for argument {position}, "
                f"which has {x.shape}."
            )
        gradients.append(gradient)
    return gradients
