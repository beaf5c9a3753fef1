"""Exporting a model as an ONNX graph.

The graph has one input for each column. Each of the model's operations becomes one or a few ONNX
nodes, and each value is a tensor (width, rows) of doubles.

`model.program` has the operations as a graph of `Value`s. A value has the name of its `operation`,
its `operands`, and fixed arrays as its `constants`. The graph starts from `program.table`: the
`cells` of the columns in `program.columns`, and flags for those that are `missing`.
"""

import json
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from evoens.data.targets import Classes
from evoens.model.model import Model
from evoens.operations import Value, in_order
from evoens.parameters import refuse

_COVERAGE = 0.9  # The default, as in `predict_interval`.
_OPSETS = {"": 17, "ai.onnx.ml": 2}  # Versions of the standard operators, and of `LabelEncoder`'s.
# Other operations, such as "add" and "exp", only get a capital letter in ONNX.
_OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "minimum": "Min",
    "maximum": "Max",
}

Tensor = str
"""The name of a tensor in the graph."""


def onnx_model(model: Model, name: str, coverage: float | None) -> bytes:
    """The serialised graph, called `name`. A regressor's graph also gives both ends of the interval
    of that `coverage`. By default, it has no interval if `intervals.widest`, the highest coverage
    that the held-out rows support, is below `_COVERAGE`."""
    program, schema, target, intervals = model.program, model.schema, model.target, model.intervals
    if intervals is None and coverage is not None:
        refuse("coverage", coverage, "None for a model that has no intervals")
    if schema.texts:
        worded = ", ".join(repr(schema.column_name(text.column)) for text in schema.texts)
        raise ValueError(
            f"ONNX cannot read the free text in column {worded}. Export to Python or C, or fit "
            "without it."
        )
    names = [schema.column_name(column) or f"x{column}" for column in range(schema.n_columns)]
    graph, notes = _Graph(names), {}
    graph.read(model, names)
    if isinstance(target, Classes):
        labels = _labels(target)
        best = graph.node("ArgMax", graph.tensor_of(program.prediction), axis=0, keepdims=0)
        graph.output("label", graph.node("Gather", labels, best), labels.dtype, [])
        graph.output_rows("probabilities", program.prediction, flat=False)
        notes["classes"] = json.dumps(labels.tolist())
        return graph.serialise(name, notes)

    results = {"prediction": program.prediction}
    if intervals and (coverage is not None or intervals.widest >= _COVERAGE):
        coverage = _COVERAGE if coverage is None else coverage
        levels = intervals.interval_levels(coverage)  # The quantile levels of the two ends.
        prediction, *spread = program.spread
        lower, upper = intervals.at_levels(prediction, levels, spread)
        results = {"prediction": prediction, "lower": lower, "upper": np.maximum(upper, lower)}
        notes["coverage"] = str(coverage)
    for output, value in results.items():
        graph.output_rows(output, value, target.flat)
    return graph.serialise(name, notes)


def _labels(target: Classes) -> np.ndarray:
    """The class labels in a type that ONNX has: numbers stay numbers, and the rest become text."""
    labels = target.labels.tolist()
    if target.labels.dtype.kind in "biuf":
        return np.array(labels)
    texts = [x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in labels]
    return np.array(list(map(str, texts)), object)


class _Graph:
    """An ONNX graph while it is built. Inner tensors get a prefix that no column's name has."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._prefix = "_" * max(len(name) - len(name.lstrip("_")) for name in columns) + "_"
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._tensors: dict[Value, Tensor] = {}

    def read(self, model: Model, names: Sequence[str]) -> None:
        """Declare an input for each column that varied in training, and join the inputs into the
        model's table. If no column varied, one is still declared, to give the number of rows."""
        schema, columns, cells = model.schema, model.program.columns.tolist(), {}
        for column in np.setdiff1d(columns, schema.idle).tolist() or columns[:1]:
            # `sources` has each feature's column. A category has levels, and arrives as text.
            coded = schema.levels[schema.sources.searchsorted(column)] is not None
            self._inputs.append(_declare(names[column], object if coded else float, []))
            tensor = names[column]
            if coded:
                tensor = self._codes(
                    tensor, schema.codes_by_spelling(column), column in dict(schema.monotone)
                )
            cells[column] = self.node("Unsqueeze", tensor, [0])
        # The `idle` columns, which never varied, have no input, and read as NaN in every row.
        absent = self.node("Mul", next(iter(cells.values())), np.nan)
        table = self.node("Concat", *(cells.get(column, absent) for column in columns), axis=0)
        missing, inputs = self.node("IsNaN", table), model.program.table
        self._tensors[inputs.cells] = self.node("Where", missing, 0.0, table)
        self._tensors[inputs.missing] = self._doubles(missing)

    def tensor_of(self, output: Value) -> Tensor:
        """The tensor that holds `output`. Nodes are added for the operations that have none yet."""
        for value in in_order([output], self._tensors):
            operands = [self._tensors[operand] for operand in value.operands]
            self._tensors[value] = self._operation(value, *operands)
        return self._tensors[output]

    def node(self, kind: str, *inputs: Any, **options: Any) -> Tensor:
        """Add a node of the ONNX operator `kind`, and return its result. An input is a tensor's
        name or a constant."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        name = f"{self._prefix}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **options))
        return name

    def output_rows(self, name: str, value: Value, flat: bool) -> None:
        """Declare `value` as an output (rows, width), or as (rows,) if `flat` is set."""
        if flat:
            self.output(name, self.node("Squeeze", self.tensor_of(value), [0]), float, [])
        else:
            self.output(name, self.node("Transpose", self.tensor_of(value)), float, [value.width])

    def output(self, name: str, tensor: Tensor, dtype: Any, shape: list[int]) -> None:
        """Declare an output. Its name gets trailing underscores if a column has the same name."""
        while name in self._columns:
            name += "_"
        self._nodes.append(helper.make_node("Identity", [tensor], [name], name))
        self._outputs.append(_declare(name, dtype, shape))

    def serialise(self, name: str, notes: dict[str, str]) -> bytes:
        """The bytes of the ONNX file, with `notes` as its metadata."""
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="evoens")
        helper.set_model_props(model, notes)
        return model.SerializeToString()

    def _operation(self, value: Value, *operands: Tensor) -> Tensor:
        """Add the nodes for one operation, given the tensors of its operands."""
        node, constants = self.node, value.constants
        if value.operation == "constant":
            return self._constant(constants[0][:, None])
        x, places = operands[0], np.arange(value.width)[:, None]
        match value.operation:
            case "divide" if _is_one(value.operands[0]):
                # ONNX Runtime fuses Div(1, x) with a later Mul, and can break the graph doing so.
                return node("Reciprocal", operands[1])
            case "expm1":
                return node("Sub", node("Exp", x), 1.0)
            case "cos":  # Runtimes have Cos and Asinh only in single precision.
                return node("Sin", node("Add", x, np.pi / 2))
            case "arcsinh":  # From 1e150, x^2 could overflow, so log(2 |x|) stands in.
                size = node("Abs", x)
                held = node("Min", size, 1e150)
                root = node("Max", node("Sqrt", node("Add", node("Mul", held, held), 1.0)), size)
                return node("Mul", node("Sign", x), node("Log", node("Add", size, root)))
            case "gated":  # The activation (x + x^2 / sqrt(x^2 + 2)) / 2.
                square = node("Mul", x, x)
                gate = node("Div", square, node("Sqrt", node("Add", square, 2.0)))
                return node("Mul", node("Add", gate, x), 0.5)
            case "if_less":  # Of operands a, b, c and d: np.where(a < b, c, d).
                return node("Where", node("Less", *operands[:2]), *operands[2:])
            case "straight_through":  # The second operand matters only to derivatives.
                return x
            case "take":  # x[positions], where the positions are constants[0].
                return node("Gather", x, constants[0])
            case "scatter":  # Adds x[i] to result[positions[i]], by a matrix of zeros and ones.
                return node("MatMul", (places == constants[0]).astype(np.float16), x)
            case "concatenate":
                return node("Concat", *operands, axis=0)
            case "product":
                return node("MatMul", constants[0], x)
            case "interpolate":
                return node("Reshape", self._interpolate(x, *constants), [value.width, -1])
            case "largest":  # The argmax along the first axis, one-hot.
                return self._doubles(node("Equal", places, node("ArgMax", x, axis=0)))
            case "nearest":
                return self._nearest(x, *constants)
        return node(_OPERATORS.get(value.operation, value.operation.capitalize()), *operands)

    def _interpolate(
        self, x: Tensor, starts: np.ndarray, knots: np.ndarray, values: np.ndarray
    ) -> Tensor:
        """Piecewise-linear curves at x, as (curves, outputs, rows). ONNX has no `searchsorted`, so
        a binary search in each curve's knots is unrolled.

        x is (curves, rows). Curve i has the `knots` and the `values` (knots, outputs) from
        `starts[i]` up to `starts[i + 1]`, and is flat beyond its ends.
        """
        node, first, last = self.node, starts[:-1, None], starts[1:, None] - 1
        x = node("Min", node("Max", x, knots[first]), knots[last])
        knot = partial(node, "Gather", self._constant(knots))
        height = partial(node, "Gather", self._constant(values))
        # `slots` ends at the last knot that is not above x, by jumps of ..., 4, 2 and 1 knots.
        slots = self._constant(first)
        for power in reversed(range(max(int((last - first).max()).bit_length(), 1))):
            further = node("Min", node("Add", slots, 2**power), last)
            slots = node("Where", node("LessOrEqual", knot(further), x), further, slots)
        # Interpolate between that knot and the following one.
        following, left = node("Min", node("Add", slots, 1), last), knot(slots)
        run = node("Max", node("Sub", knot(following), left), np.finfo(float).tiny)
        share = node("Unsqueeze", node("Div", node("Sub", x, left), run), [2])
        rise = node("Mul", share, node("Sub", height(following), here := height(slots)))
        return node("Transpose", node("Add", here, rise), perm=[0, 2, 1])

    def _nearest(self, x: Tensor, points: np.ndarray, values: np.ndarray) -> Tensor:
        """The `values` of the point that is nearest to each row. Distances are summed one
        coordinate at a time, so that no tensor is larger than (points, rows)."""
        node, entries = self.node, range(points.shape[1])
        steps = (node("Sub", points[:, [entry]], node("Gather", x, [entry])) for entry in entries)
        distances = reduce(partial(node, "Add"), (node("Mul", step, step) for step in steps))
        return node("Gather", values.T, node("ArgMin", distances, axis=0, keepdims=0), axis=1)

    def _codes(self, cells: Tensor, codes: dict[str, int], ordered: bool) -> Tensor:
        """The category code of each string in `cells`; NaN for an unknown or empty string.

        In a category that is `ordered` by a monotonic constraint, an unknown string has no place.
        Its position then lies beyond the table of codes, which makes the runtime raise an error.
        """
        codes, table = codes | {"": -1}, np.append(np.arange(len(codes)), np.nan)
        positions = self.node(
            "LabelEncoder",
            cells,
            domain="ai.onnx.ml",
            keys_strings=[text.encode(errors="backslashreplace") for text in codes],
            values_int64s=list(codes.values()),
            default_int64=len(table) if ordered else -1,
        )
        return self.node("Gather", table, positions)

    def _doubles(self, tensor: Tensor) -> Tensor:
        return self.node("Cast", tensor, to=TensorProto.DOUBLE)

    def _constant(self, numbers: Any) -> Tensor:
        """Floats are stored in their own precision, and read as doubles."""
        array, name = np.asarray(numbers), f"{self._prefix}c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return self._doubles(name) if array.dtype.kind == "f" and array.itemsize < 8 else name


def _is_one(value: Value) -> bool:
    return value.operation == "constant" and value.constants[0].tolist() == [1]


def _declare(name: str, dtype: Any, shape: list[int]) -> ValueInfoProto:
    """Describe an input or output of the graph. `shape` is that of one row."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])
