"""Exporting a model as a Python module that needs only NumPy.

The module has three kinds of parts. `_Printer` prints the model's operations as the functions
`evaluate` and `quantile`. The templates give `predict` and the other public functions. And the
library's code for reading cells is copied by `inspect.getsource`, as far as the model needs it.

`model.program` has the operations as a graph of `Value`s, each an array (width, rows). Its *inputs*
are the parsed cells: `program.columns` has each input's column of X, and `program.inputs` its
feature. `schema.sources` has each feature's column, and `schema.levels` its levels, or None.
"""

import inspect
import math
from base64 import b64encode
from collections.abc import Callable

import numpy as np

from evoens import array_operations
from evoens.data import keys, timetext, words
from evoens.data.levels import folded, loose_keys, tidy
from evoens.data.schema import Schema
from evoens.data.targets import Classes
from evoens.data.times import TimeColumn
from evoens.model.io.printing import ARITHMETIC, INLINE, LINE, Printer, template, wrapped
from evoens.model.model import Model
from evoens.operations import Value, concatenate

# An array of up to this many doubles is written as numbers. Larger arrays, and arrays of lower
# precision, are written in base 64, which is exact and short.
_READABLE = 600
_FORMS = ARITHMETIC | {
    "minimum": "np.minimum({0}, {1})",
    "maximum": "np.maximum({0}, {1})",
    "if_less": "np.where({0} < {1}, {2}, {3})",
}


def python_source(model: Model) -> str:
    """The text of the module. Its functions are named like the estimator's methods."""
    program, schema, intervals = model.program, model.schema, model.intervals
    # The arguments of `evaluate` and `quantile` are the graph's inputs, and get their names here.
    inputs = dict(zip(program.table, ("cells", "missing"))) | {program.seed: "seed"}
    spread = concatenate(program.spread)
    outputs = [program.prediction, program.gradient, spread, *(program.shortcut or ())[1:]]
    if intervals:
        inputs |= program.quantile[0]
        outputs.append(program.quantile[1])
    printer, lines = _Printer(inputs, outputs), []
    if program.shortcut:
        fillable, complete = program.shortcut
        has_blanks = f"missing[{printer.array('positions', fillable)}].any()"
        lines += printer.returning_if(
            f"seed is None and not (with_spread or {has_blanks})", complete
        )
    lines += printer.statements(program.prediction)
    lines += printer.returning_if("seed is not None", program.gradient, "gradient")
    lines += printer.returning_if("with_spread", spread) if intervals else []
    parts = [
        template("main.py"),
        _function(_EVALUATE, [*lines, *printer.returning(program.prediction)]),
    ]
    if intervals:
        parts += [
            template("quantiles.py"),
            _function(_QUANTILE, printer.returning(program.quantile[1])),
        ]
    parts += map(inspect.getsource, printer.helpers)
    parts += [template("reading.py"), inspect.getsource(keys)]
    readers = {column: _reader(schema, column) for column in program.columns.tolist()}
    if any(schema.levels[feature] for feature in program.inputs):
        parts += template("levels.py"), *map(inspect.getsource, (tidy, folded, words.caseless))
    if schema.times:
        parts += [template("times.py"), inspect.getsource(timetext)]
    if schema.texts:
        parts += [template("words.py"), inspect.getsource(words)]
    definitions = "\n".join([*_model_definition(model, readers), *printer.definitions()])
    # "decoding.py" defines `decoded`, which only the arrays in base 64 need.
    parts += [template("decoding.py"), definitions] if "decoded(" in definitions else [definitions]
    # The copied source has non-ASCII characters only in regular expressions, which accept escapes.
    return _with_imports_first(parts).encode("ascii", "backslashreplace").decode()


_EVALUATE = '''def evaluate(cells, missing, seed=None, with_spread=False):
    """The prediction, the gradient of the sum of seed * prediction, or what `quantile` needs."""'''
_QUANTILE = '''def quantile(spread, level):
    """The quantile of y at one level."""'''


class _Printer(Printer):
    """Prints operations as NumPy code. Each value is an array (width, rows). `helpers` collects the
    functions of evoens that the code calls, whose source must be copied.

    The base class keeps each variable's name in `names`, and calls `statement`, `form` (a format
    string for an elementwise operation), `taken` (x[positions]) and `number` for the syntax. Its
    `array(kind, array)` adds a constant to `arrays`, and returns the constant's name.
    """

    def __init__(self, inputs: dict[Value, str], outputs: list[Value]) -> None:
        super().__init__(inputs, outputs)
        self.helpers: dict[Callable[..., object], None] = {}
        self._curves: dict[str, str] = {}  # From the arguments of a `Curves` to its name.

    def returning(self, output: Value, name: str = "values") -> list[str]:
        """Statements that compute `output` and return it."""
        if lines := self.statements(output, name):  # The last statement assigns the output.
            return [*lines[:-1], f"return {lines[-1].partition(' = ')[2]}"]
        return [f"return {self.names[output]}"]

    def returning_if(self, condition: str, output: Value, name: str = "values") -> list[str]:
        """As `returning`, in a block whose variables no later statement may use."""
        known, lines = dict(self.names), self.returning(output, name)
        self.names = known
        return [f"if {condition}:", *(f"    {line}" for line in lines)]

    def definitions(self) -> list[str]:
        """The lines that define the constants that the statements have named."""
        arrays = [f"{name} = {_array(array)}" for name, array in self.arrays.items()]
        return [*arrays, *(f"{name} = Curves({parts})" for parts, name in self._curves.items())]

    def statement(self, value: Value) -> list[str]:
        return [f"{self.names[value]} = {self._right_side(value)}"]

    def form(self, operation: str) -> str:
        if hasattr(array_operations, operation):  # "gated" and "gated_slope", which NumPy lacks.
            self.helpers[getattr(array_operations, operation)] = None
            return f"{operation}({{0}})"
        return _FORMS.get(operation, f"np.{operation}({{0}})")

    def taken(self, name: str, positions: np.ndarray) -> str:
        if (np.diff(positions) == 1).all():
            return f"{name}[{positions[0]}:{positions[-1] + 1}]"
        return f"{name}[{self.array('positions', positions)}]"

    def number(self, number: float) -> str:
        return _literal(number)

    def _right_side(self, value: Value) -> str:
        """The expression that a value's statement assigns. `constants` has the operation's fixed
        arrays, in the order of the names that they get here. The last case is "nearest"."""
        if value.operation in INLINE:
            return self.whole_expression(value)
        operands, constants = [self.names[operand] for operand in value.operands], value.constants
        x = operands[0]
        match value.operation:
            case "scatter" if value.width == 1:
                return f"{x}.sum(axis=0, keepdims=True)"
            case "scatter":
                self.helpers[array_operations.scatter] = None
                return f"scatter({x}, {self.array('positions', constants[0])}, {value.width})"
            case "concatenate":
                return f"np.concatenate([{', '.join(operands)}])"
            case "product":
                return f"{self.array('weights', constants[0])} @ {x}"
            case "transposed_product":
                return f"{self.array('weights', constants[0])}.T @ {x}"
            case "interpolate" | "interpolate_slopes":
                self.helpers[array_operations.Curves] = None
                parts = ", ".join(map(self.array, ("starts", "knots", "heights"), constants))
                name = self._curves.setdefault(parts, f"CURVES_{len(self._curves) + 1}")
                return f"{name}({x})" if value.operation == "interpolate" else f"{name}.slopes({x})"
            case "largest":
                self.helpers[array_operations.largest] = None
                return f"largest({x})"
        self.helpers[array_operations.nearest] = None
        return f"nearest({x}, {', '.join(map(self.array, ('points', 'answers'), constants))})"


def _function(head: str, lines: list[str]) -> str:
    return '@np.errstate(all="ignore")\n' + "\n    ".join([head, *lines])


def _model_definition(model: Model, readers: dict[int, str]) -> list[str]:
    """The lines that define `MODEL`, which tells the templates about the columns and the target.

    `complete` lists the columns that were never missing, `tops` has the value of each input at
    which slopes are taken from the left, `block` is a number of rows to compute at once, `flat`
    says that y was a vector, and `widest` is the highest coverage of an interval.
    """
    schema, target, intervals = model.schema, model.target, model.intervals
    if isinstance(target, Classes):
        labels = f"np.array({_literal(target.labels.tolist())}, {target.labels.dtype.str!r})"
        described = f"labels={labels}, flat=False"
    else:
        described = f"labels=None, flat={bool(target.flat)}"
    entries = wrapped([f"{column}: {reader}" for column, reader in readers.items()], " " * 8)
    return [
        "MODEL = SimpleNamespace(",
        f"    names={_literal(schema.names)}, n_columns={schema.n_columns},",
        f"    readers={{\n        {entries}\n    }},",
        f"    inputs={_literal(model.program.columns.tolist())},",
        f"    complete={_literal(schema.complete.tolist())},",
        f"    tops={_array(model.program.upper_bounds[:, None])},",
        f"    target=SimpleNamespace({described}, width={model.program.prediction.width}),",
        f"    block={model.program.block_size},",
        f"    widest={_literal(intervals and intervals.widest)},",
        ")",
    ]


def _reader(schema: Schema, column: int) -> str:
    """Source text of the function that turns one column's cells into numbers. The templates define
    `Times`, `Levels`, `text_reader` and `numbers`. A text column may be a category as well."""
    for time in schema.times:
        if time.column == column:
            return _times(time)
    if column in schema.idle:
        return "lambda column: np.full(len(column), np.nan)"  # The column never varied.
    levels = schema.levels[schema.sources.searchsorted(column)]
    # `loose_keys` has each level's number or caseless text, which matches other spellings of it.
    arguments = levels, loose_keys(levels or ()), column in dict(schema.monotone)
    category = [f"Levels({', '.join(map(_literal, arguments))})"] if levels else []
    for text in schema.texts:
        if text.column == column:
            arrays = ", ".join(map(_array, (text.idf, text.weights, text.limits)))
            scorer = f"Scorer({_literal(text.terms)}, {arrays}, {text.any_script})"
            return f"text_reader({', '.join([scorer, *category])})"
    return category[0] if category else "numbers"


def _times(time: TimeColumn) -> str:
    """Source text of a time column's reader. `order` is that of day, month and year in text."""
    zone = time.zone and f"({_array(time.zone.changes)}, {_array(time.zone.offsets)})"
    return (
        f"Times({bool(time.holds_dates)}, {_literal(time.order)}, {zone}, {_literal(time.clocks)})"
    )


def _array(array: np.ndarray) -> str:
    """An expression that gives exactly this array."""
    if array.dtype.kind != "f" or (array.size <= _READABLE and array.itemsize == 8):
        kind = "float" if array.dtype.kind == "f" else "int"
        shape = f".reshape{array.shape}" if array.ndim > 1 else ""
        return f"np.array({_literal(array.ravel().tolist())}, {kind}){shape}"
    text = b64encode(array.tobytes()).decode()
    step = LINE - 8  # A line also holds an indent, two quotes and perhaps a closing bracket.
    lines = "".join(f"\n    {text[start : start + step]!r}" for start in range(0, len(text), step))
    return f"decoded({array.dtype.str!r}, {array.shape},{lines})"


def _literal(value: object) -> str:
    """A Python literal for `value`. A user's text is always quoted, so it cannot become code."""
    if isinstance(value, list | tuple):
        return f"[{wrapped(list(map(_literal, value)), '    ')}]"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    for kind in (str, bytes, bool, int, float):  # The `repr` of a subclass could be any text.
        if isinstance(value, kind):
            return kind.__repr__(value)
    assert value is None, f"A {type(value).__name__} cannot be exported."
    return "None"


def _with_imports_first(parts: list[str]) -> str:
    """One module, under the first part's docstring. The parts' own imports go to its top."""
    docstring, _, first = parts[0].partition('"""\n')
    imports, bodies = set(), []
    for part in first, *parts[1:]:
        lines = part.split("\n")
        if lines[0].startswith('"""'):  # A copied module's docstring, which is always one line.
            lines = lines[1:]
        imports |= {line for line in lines if line.startswith(("import ", "from "))}
        bodies.append("\n".join(line for line in lines if line not in imports).strip())
    head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([f'{docstring}"""\n\n{head}', *bodies]) + "\n"
