"""An array that writes what NumPy code does with it into an ONNX graph.

It knows the operations that the library's predicting code uses, and refuses any other. Each tensor
carries an example of one row, on which NumPy itself works out shapes and types.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from types import EllipsisType
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8

Index = int | slice | EllipsisType | np.ndarray | None


class Graph:
    """Collects nodes. Inputs and outputs have the rows as their first axis."""

    def __init__(self, reserved: Sequence[str]) -> None:
        """No value of its own gets one of the `reserved` names."""
        self._prefix = "_" * max(len(name) - len(name.lstrip("_")) for name in reserved) + "_"
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._constants: list[TensorProto] = []
        self._known: dict[object, Tensor] = {}

    def input(self, name: str, dtype: DTypeLike) -> np.ndarray:
        """A tensor with one cell for each row. Outside this file, tensors pass for arrays."""
        self._inputs.append(_declared(name, tensor := Tensor(self, name, np.zeros(1, dtype))))
        return cast(np.ndarray, tensor)

    def constant(self, value: "Tensor | ArrayLike", dtype: DTypeLike | None = None) -> "Tensor":
        """`value` as a tensor. Numbers are stored in the lowest precision that holds them."""
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        array = np.asarray(value, dtype)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._known:
            with np.errstate(over="ignore"):
                kinds = (np.float16, np.float32) if array.dtype == float and array.size > 16 else ()
                stored = next((s for s in map(array.astype, kinds) if (s == array).all()), array)
            name = f"{self._prefix}c{len(self._constants)}"
            self._constants.append(numpy_helper.from_array(stored, name))
            self._known[key] = Tensor(self, name, stored).astype(array.dtype)
        return self._known[key]

    def node(
        self, kind: str, inputs: Sequence["Tensor | ArrayLike"], example: ArrayLike, **options: Any
    ) -> "Tensor":
        """The result of an ONNX operator, whose shape and type are those of `example`."""
        names = [self.constant(value).name for value in inputs]
        name = f"{self._prefix}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **options))
        return Tensor(self, name, np.asarray(example))

    def finished(
        self, name: str, outputs: Mapping[str, np.ndarray], notes: Mapping[str, str]
    ) -> bytes:
        """The model file."""
        tensors = {key: self.constant(value) for key, value in outputs.items()}
        ends = [helper.make_node("Identity", [t.name], [key], key) for key, t in tensors.items()]
        declared = [_declared(*pair) for pair in tensors.items()]
        graph = helper.make_graph(self._nodes + ends, name, self._inputs, declared, self._constants)
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="evoens"
        )
        helper.set_model_props(model, dict(notes))
        return model.SerializeToString()


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph. It has no views: `a += b` gives a new tensor, as it does for a float."""

    def __init__(self, graph: Graph, name: str, example: np.ndarray) -> None:
        self.graph, self.name, self.example = graph, name, example
        self.shape, self.dtype = example.shape, example.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> Any:
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*inputs)
        examples = [x.example if isinstance(x, Tensor) else x for x in inputs]
        with np.errstate(all="ignore"):
            example = getattr(ufunc, method)(*examples)
        common = [self.graph.constant(x, np.result_type(*examples)) for x in inputs]
        return self.graph.node(_OPERATORS[ufunc], common, example)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return _FUNCTIONS[function](*inputs, **options)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "Tensor":
        result, axis = self, 0
        for part in self._expanded(index):
            if part is None:
                example = np.expand_dims(result.example, axis)
                result = self.graph.node("Unsqueeze", [result, [axis]], example)
            elif not (isinstance(part, slice) and part == slice(None)):
                result = result.take(np.arange(result.shape[axis])[part], axis)
            axis += not isinstance(part, int)
        return result

    def __setitem__(self, index: tuple[Index, ...], value: "Tensor") -> None:
        """For single positions along some axes."""
        chosen = np.zeros(self.shape, bool)
        chosen[index] = True
        kept = tuple(None if isinstance(part, int) else part for part in index)
        self.name = _where(chosen, value[kept], self).name

    @property
    def T(self) -> "Tensor":
        """With its axes reversed."""
        return self.transpose(*reversed(range(len(self.shape))))

    def transpose(self, *axes: int) -> "Tensor":
        """With its `axes` in this order."""
        return self.graph.node("Transpose", [self], self.example.transpose(axes), perm=axes)

    def reshape(self, *shape: int) -> "Tensor":
        """In a `shape` that has -1 for the rows."""
        return self.graph.node("Reshape", [self, shape], self.example.reshape(shape))

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """With cells of the type `dtype`."""
        if self.dtype == dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.node("Cast", [self], np.zeros(self.shape, dtype), to=kind)

    def take(self, indices: "Tensor | ArrayLike", axis: int = 0) -> "Tensor":
        """The entries at `indices` along an `axis`."""
        indices = self.graph.constant(indices, np.int64)
        example = self.example.take(np.zeros(indices.shape, int), axis)
        return self.graph.node("Gather", [self, indices], example, axis=axis)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        """The sums along an `axis`, which stays with `keepdims`."""
        example = np.sum(self.example, axis, keepdims=keepdims)
        return self.graph.node(
            "ReduceSum", [self, [axis % len(self.shape)]], example, keepdims=keepdims
        )

    def max(self, axis: int, keepdims: bool = False) -> "Tensor":
        """The largest along an `axis`, which stays with `keepdims`."""
        example = np.max(self.example, axis, keepdims=keepdims)
        return self.graph.node(
            "ReduceMax", [self], example, axes=[axis % len(self.shape)], keepdims=keepdims
        )

    def min(self, axis: int) -> "Tensor":
        """The smallest along an `axis`."""
        return -(-self).max(axis)

    def argmax(self, axis: int) -> "Tensor":
        """The position of the first that is largest along an `axis`."""
        return self.graph.node("ArgMax", [self], self.example.argmax(axis), axis=axis, keepdims=0)

    def argmin(self, axis: int) -> "Tensor":
        """The position of the first that is smallest along an `axis`."""
        return (-self).argmax(axis)

    def _expanded(self, index: Index | tuple[Index, ...]) -> list[Any]:
        parts = index if isinstance(index, tuple) else (index,)
        rest = len(self.shape) - sum(part is not None and part is not ... for part in parts)
        return [one for part in parts for one in ([slice(None)] * rest if part is ... else [part])]


def lookup(values: ArrayLike, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    """`values.take(indices, axis)`, which NumPy hands over to no other kind of index."""
    if not isinstance(indices, Tensor):
        return np.take(values, indices, axis)
    return cast(np.ndarray, indices.graph.constant(values).take(indices, axis))


def positions(texts: Mapping[str, int], cells: np.ndarray) -> np.ndarray:
    """The code of each cell among `texts`, or -1. Empty text is never found."""
    codes = cast(Tensor, cells).graph.node(
        "LabelEncoder",
        [cells],
        [0],
        domain="ai.onnx.ml",
        keys_strings=[text.encode(errors="backslashreplace") for text in texts],
        values_int64s=[code if text else -1 for text, code in texts.items()],
        default_int64=-1,
    )
    return cast(np.ndarray, codes)


def _declared(name: str, tensor: Tensor) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(name, kind, ["rows", *tensor.shape[1:]])


def _where(*inputs: Any) -> Tensor:
    graph = next(x.graph for x in inputs if isinstance(x, Tensor))
    example = np.where(*(x.example if isinstance(x, Tensor) else x for x in inputs))
    choices = [graph.constant(x, example.dtype) for x in inputs[1:]]
    return graph.node("Where", [inputs[0], *choices], example)


def _concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    example = np.concatenate([part.example for part in parts], axis)
    return parts[0].graph.node("Concat", parts, example, axis=axis)


def _arcsinh(x: Any) -> Tensor:
    """From 1e150, where the square would overflow, it is log(2 x)."""
    size, held = abs(x), np.minimum(abs(x), 1e150)
    return np.sign(x) * np.log(size + np.maximum(np.sqrt(held * held + 1.0), size))


_OPERATORS: dict[np.ufunc, str] = {
    np.absolute: "Abs",
    np.add: "Add",
    np.bitwise_and: "And",
    np.divide: "Div",
    np.equal: "Equal",
    np.exp: "Exp",
    np.floor: "Floor",
    np.greater: "Greater",
    np.isnan: "IsNaN",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.log: "Log",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.negative: "Neg",
    np.remainder: "Mod",
    np.sign: "Sign",
    np.sin: "Sin",
    np.sqrt: "Sqrt",
    np.subtract: "Sub",
    np.tanh: "Tanh",
}
# ONNX lacks these, or runtimes have them only in single precision.
_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.arcsinh: _arcsinh,
    np.cos: lambda x: np.sin(x + np.pi / 2),
    np.expm1: lambda x: np.exp(x) - 1.0,
    np.floor_divide: lambda x, y: x.graph.node("Div", [x - x % y, y], x.example),
    np.power: lambda x, count: reduce(np.multiply, [x] * count),
}
_FUNCTIONS: dict[object, Callable[..., Tensor]] = {
    np.concatenate: _concatenate,
    np.empty_like: lambda x: Tensor(x.graph, x.name, x.example),
    np.stack: lambda parts: _concatenate([part[None] for part in parts]),
    np.where: _where,
}
