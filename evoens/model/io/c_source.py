"""Exporting a model as one file of C.

The file has three kinds of parts. `_Printer` prints the model's operations as the functions
`model_evaluate`, `model_gradient` and `model_quantile`. The templates give the public functions and
the readers of categories, times and text. And constant definitions tell the templates about the
columns. Last, the prefix `model_` is replaced by the user's name.

`model.program` has the operations as a graph of `Value`s, each with `width` numbers for a row. Its
*inputs* are the parsed cells, and `program.inputs` has each input's feature. For each feature,
`schema.sources` has its column of X, and `schema.levels` its category's levels, or None.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from unicodedata import combining, normalize

import numpy as np

from evoens.data.levels import loose_keys
from evoens.data.schema import Schema
from evoens.data.targets import Classes
from evoens.data.timetext import ORDERS, UNKNOWN_OFFSET, ZONE_NAMES
from evoens.data.words import caseless, letter_ranges, plain_caseless
from evoens.data.zones import Zone
from evoens.model.io.printing import ARITHMETIC, INLINE, Printer, template, wrapped
from evoens.model.model import Model
from evoens.operations import Value, concatenate

# The exported file defines its own min, max and tanh, which are faster than the C library's.
_FORMS = ARITHMETIC | {
    "absolute": "fabs({0})",
    "arcsinh": "asinh({0})",
    "minimum": "model_min({0}, {1})",
    "maximum": "model_max({0}, {1})",
    "tanh": "model_tanh({0})",
    "gated": "model_gated({0})",
    "gated_slope": "model_gated_slope({0})",
    "if_less": "({0} < {1} ? {2} : {3})",
}
_COMPLETE = """\
/* Writes the prediction for a row in which no cell is to be filled. */
static void model_complete(const double *cells, const double *missing, double *out)"""
_SHORTCUT = "if (!with_spread && BLANKS == 0) { model_complete(cells, missing, out); return; }"
_EVALUATE = """\
/* Writes the prediction to out or, with_spread, all that model_quantile needs. */
static void model_evaluate(const double *cells, const double *missing, int with_spread, \
double *out)"""
_GRADIENT = """\
/* Writes the gradient of the sum of seed * prediction to out. */
static void model_gradient(const double *cells, const double *missing, const double *seed, \
double *out)"""
_QUANTILE = """\
/* Writes the quantile of y at one level to out. */
static void model_quantile(const double *spread, const double *level, double *out)"""

_HASH_FACTOR = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio, as in Fibonacci hashing.


def c_source(model: Model, name: str) -> str:
    """The text of the C file. Its symbols start with `name`."""
    program, schema, intervals = model.program, model.schema, model.intervals
    inputs = dict(zip(program.table, ("cells", "missing"))) | {program.seed: "seed"}
    # `stages` maps each function's head to its outputs, and `opening` to any first lines.
    stages, opening = dict[str, list[Value]](), dict[str, str]()
    if program.shortcut:
        fillable, complete = program.shortcut
        blanks = " + ".join(f"missing[{position}]" for position in fillable.tolist())
        stages[_COMPLETE], opening[_EVALUATE] = [complete], _SHORTCUT.replace("BLANKS", blanks)
    stages |= {_EVALUATE: [program.prediction], _GRADIENT: [program.gradient]}
    if intervals:
        stages[_EVALUATE].append(concatenate(program.spread))
        inputs, stages[_QUANTILE] = inputs | program.quantile[0], [program.quantile[1]]
    printer = _Printer(inputs, list(chain(*stages.values())))
    functions = [printer.function(head, stages[head], opening.get(head, "")) for head in stages]
    constants = "\n".join(c_array(f"model_{name}", array) for name, array in printer.arrays.items())
    # The public functions add a few doubles for each input and output, and the readers of text
    # and the calls themselves take under 2 kB.
    others = 24 * (len(program.columns) + 2 * program.prediction.width) + 2000
    differentiating, predicting = printer.sizes.pop(_GRADIENT), sum(printer.sizes.values())
    stack = [math.ceil((8 * size + others) / 1000) for size in (predicting, differentiating)]

    # A reader's template gets its definitions in place of the word DATA. Where the model has no
    # such column, or no intervals, a template "no_..." has stubs.
    parts = [constants, *functions, template("predict.c")]
    parts.append(template("quantiles.c" if intervals else "no_quantiles.c"))
    readers = {"levels": _levels(schema), "times": _times(schema), "words": vocabularies(schema)}
    if any(readers.values()):
        parts.append(template("ascii.c"))
    for kind, data in readers.items():
        parts.append(template(f"{kind}.c" if data else f"no_{kind}.c").replace("DATA", data))
    head = (
        template("head.c").replace("PREDICTING", str(stack[0])).replace("JACOBIAN", str(stack[1]))
    )
    parts = [head, _definitions(model), *_helpers(parts), *parts, template("tail.c")]
    prefixes = {"model_": f"{name}_", "MODEL_": f"{name.upper()}_"}
    source = "\n\n".join(part.strip() for part in parts) + "\n"
    return re.sub(r"\b(model|MODEL)_", lambda match: prefixes[match[0]], source)


class _Printer(Printer):
    """Prints operations as C for one row. Each value is a stretch of the local array `work`, and an
    elementwise operation is a loop over the index `i`.

    The base class builds such an expression from `form` (an operation's syntax), `number` (a
    literal), `entry` (entry i of a variable) and `taken` (entry `positions[i]` of a variable).
    `names` has each value's variable, and `array` stores a constant array and returns its name.
    """

    def __init__(self, inputs: dict[Value, str], outputs: list[Value]) -> None:
        super().__init__(inputs, outputs)
        self._inputs, self.sizes = inputs, dict[str, int]()

    def function(self, head: str, outputs: Sequence[Value], opening: str) -> str:
        """A C function with the signature `head`, which runs any `opening` line, and then writes
        the last of `outputs` to its argument `out`. Without `with_spread`, it writes the first.
        `sizes` records, by `head`, how many doubles the function keeps on the stack."""
        self.names = dict(self._inputs)  # No function can use the variables of another.
        lines = [opening] if opening else []
        for output in outputs:
            lines += self.statements(output)
            copy = f"memcpy(out, {self.names[output]}, {output.width} * sizeof *out);"
            is_last = output is outputs[-1]
            lines.append(copy if is_last else f"if (!with_spread) {{ {copy} return; }}")
        widths = {name: v.width for v, name in self.names.items() if v not in self._inputs}
        starts = _allocate(lines, widths)
        self.sizes[head] = size = max((starts[name] + widths[name] for name in widths), default=1)
        pointers = [f"work[{size}]", *(f"*{name} = work + {at}" for name, at in starts.items())]
        # A cast to void silences the compiler's warning about an unused argument.
        unused = [f"(void){name};" for name in re.findall(r"(\w+),", head.partition("(")[2])]
        variables = f"double {wrapped(pointers, ' ' * 8)};"
        return "\n    ".join([f"{head}\n{{", variables, " ".join(unused), *lines]) + "\n}"

    def array(self, kind: str, array: np.ndarray) -> str:
        return f"model_{super().array(kind, array)}"

    def form(self, operation: str) -> str:
        return _FORMS.get(operation, f"{operation}({{0}})")

    def number(self, number: float) -> str:
        return repr(float(np.nan_to_num(number)))

    def entry(self, name: str, value: Value) -> str:
        return f"{name}[{'i' if value.width > 1 else 0}]"

    def taken(self, name: str, positions: np.ndarray) -> str:
        if (positions == positions[0]).all():
            return f"{name}[{int(positions[0])}]"
        if (np.diff(positions) == 1).all():
            return f"{name}[{int(positions[0])} + i]" if positions[0] else f"{name}[i]"
        return f"{name}[{self.array('positions', positions)}[i]]"

    def statement(self, value: Value) -> list[str]:
        """The lines that fill a value's array. `constants` has the
        operation's fixed arrays, in the order of the names that they get here."""
        out, width, constants = self.names[value], value.width, value.constants
        if value.operation in INLINE:  # It is elementwise, or it selects entries.
            loop = f"for (int i = 0; i < {width}; i++) " if width > 1 else ""
            return [f"{loop}{self.entry(out, value)} = {self.whole_expression(value)};"]
        x, size = self.names[value.operands[0]], value.operands[0].width
        cleared = f"memset({out}, 0, {width} * sizeof *{out});"
        match value.operation:
            case "scatter":  # Adds entry i of x to entry positions[i] of the result.
                position = f"{self.array('positions', constants[0])}[i]" if width > 1 else 0
                return [cleared, f"for (int i = 0; i < {size}; i++) {out}[{position}] += {x}[i];"]
            case "concatenate":
                starts = np.cumsum([0, *(part.width for part in value.operands)])
                return [
                    f"memcpy({out} + {start}, {self.names[part]}, {part.width} * sizeof *{out});"
                    for start, part in zip(starts, value.operands)
                ]
            case "product" | "transposed_product":  # matrix @ x, or matrix.T @ x.
                weights = self.array("weights", constants[0].T)
                function = f"model_{value.operation}{_suffix(constants[0])}"
                return [f"{function}({weights}, {size}, {width}, {x}, {out});"]
            case "interpolate" | "interpolate_slopes":  # One curve for each entry of x.
                arrays = ", ".join(map(self.array, ("starts", "knots", "heights"), constants))
                slopes = int(value.operation == "interpolate_slopes")
                sizes = f"{size}, {width // size}, {slopes}"
                return [f"model_interpolate{_suffix(constants[2])}({arrays}, {sizes}, {x}, {out});"]
            case "largest":  # The argmax, one-hot.
                return [cleared, f"{out}[model_largest({x}, {size})] = 1.0;"]
        # The last operation is "nearest": the row of answers of the point that is nearest to x.
        points = self.array("points", constants[0].astype(float))
        answers = self.array("answers", constants[1].astype(float))
        row = f"model_nearest({points}, {len(constants[0])}, {size}, {x})"
        return [f"memcpy({out}, {answers} + {width} * {row}, {width} * sizeof *{out});"]


def _allocate(lines: Sequence[str], widths: dict[str, int]) -> dict[str, int]:
    """Where each variable starts in `work`, given its width. A variable takes the first gap that is
    wide enough when a line first names it, and frees that room after the last such line."""
    named = [[name for name in re.findall(r"\w+", line) if name in widths] for line in lines]
    last_line = {name: number for number, names in enumerate(named) for name in names}
    starts: dict[str, int] = {}
    live: list[str] = []
    for number, names in enumerate(named):
        for name in (name for name in names if name not in starts):
            start = 0
            for other in sorted(live, key=starts.__getitem__):
                if start + widths[name] > starts[other]:
                    start = starts[other] + widths[other]
            starts[name] = start
            live.append(name)
        live = [name for name in live if last_line[name] > number]
    return starts


def _suffix(weights: np.ndarray) -> str:
    """The ending of the name of the C helper that takes weights of this precision."""
    return "" if weights.itemsize == 8 else "_float"


def _helpers(parts: Sequence[str]) -> list[str]:
    """The functions of the template "helpers.c" that the other `parts` of the file call.

    A function with the placeholder WEIGHT exists twice: for doubles, and with `_float` after its
    name for floats.
    """
    helpers = []
    for text in template("helpers.c").split("\n\n"):
        helpers.append(text.replace("WEIGHT", "double"))
        if "WEIGHT" in text:
            helpers.append(text.replace("WEIGHT", "float").replace("(const", "_float(const", 1))
    names = (re.findall(r"model_\w+\(", helper)[0] for helper in helpers)
    return [helper for helper, name in zip(helpers, names) if any(name in part for part in parts)]


def _definitions(model: Model) -> str:
    """The macros and arrays that tell the templates about the model's columns and outputs."""
    program, schema, target = model.program, model.schema, model.target
    numbers: dict[str, object] = {
        "N_COLUMNS": schema.n_columns,
        "ROW_SIZE": schema.n_columns + sum(len(text.parts) for text in schema.texts),
        "N_OUTPUTS": program.prediction.width,
        "N_INPUTS": len(program.columns),
        "CLASSIFIES": int(isinstance(target, Classes)),
    }
    if model.intervals:
        numbers["WIDEST_COVERAGE"] = float(model.intervals.widest)
    lines = [f"#define MODEL_{key} {number}" for key, number in numbers.items()]
    texts = {"columns": [schema.column_name(column) for column in range(schema.n_columns)]}
    if isinstance(target, Classes):
        texts["classes"] = [str(label) for label in target.labels.tolist()]
    for key, values in texts.items():
        declaration = f"const char *const model_{key}[{len(values)}]"
        lines += [f"extern {declaration};", f"{declaration} = {braced(map(c_string, values))};"]
    n_levels = np.array([len(schema.levels[feature] or ()) for feature in program.inputs])
    lines.append("/* Of each input: its place in a row, its levels, and its highest value. */")
    arrays = {"inputs": places(schema)[program.inputs], "n_levels": n_levels}
    arrays["tops"] = program.upper_bounds  # At these values, slopes are taken from the left.
    return "\n".join([*lines, *(c_array(f"model_{key}", array) for key, array in arrays.items())])


def _levels(schema: Schema) -> str:
    """The initialiser of `model_levels`; empty if there is no category.

    Each spelling of a level has an entry {column, is_ordered, code, text, is_number, number}.
    `loose_keys` gives a float for a level that is a numeral, so that C can also match the level by
    its value.
    """
    entries = []
    timed = {time.column for time in schema.times}
    for column, levels in zip(schema.sources.tolist(), schema.levels):
        if levels and column not in timed:  # A time's weekday is computed, and not read as text.
            keys, ordered = (
                dict(zip(levels, loose_keys(levels))),
                int(column in dict(schema.monotone)),
            )
            for text, code in schema.codes_by_spelling(column).items():
                number = f"1, {key!r}" if isinstance(key := keys.get(text), float) else "0, 0"
                entries.append(f"{{{column}, {ordered}, {code}, {c_string(text)}, {number}}}")
    return braced(entries) if entries else ""


def _times(schema: Schema) -> str:
    """The definition of `model_calendars`; empty if there is no time.

    Each time column has an entry {column, holds_dates, order, n_offsets, n_clocks, changes,
    offsets, clocks}. `order` is 0, 1 or 2 for dates with the day, month or year first, and -1 if
    unknown. `timetext.local_seconds` explains the zone's changes and offsets, and the clocks.
    """
    names = [f"{{{c_string(name)}, {3600 * hours}}}" for name, hours in ZONE_NAMES.items()]
    lines = [f"#define MODEL_UNKNOWN_OFFSET {UNKNOWN_OFFSET}"]
    lines.append(f"static const struct model_zone model_zones[] = {braced(names)};")
    entries: list[str] = []
    for time in schema.times:
        order = list(ORDERS).index(time.order) if time.order else -1
        zone = time.zone or Zone(np.empty(0), np.empty(0))
        parts = zone.changes, zone.offsets, np.array(time.clocks)
        arrays = [f"model_{name}_{len(entries)}" for name in ("changes", "offsets", "clocks")]
        # C has no empty arrays, hence the last entry that nothing reads.
        lines += map(c_array, arrays, (np.append(part, 0.0) for part in parts))
        sizes = time.column, time.holds_dates, order, len(zone.offsets), len(time.clocks)
        entries.append(braced([*(str(int(size)) for size in sizes), *arrays]))
    lines.append(f"static const struct model_calendar model_calendars[] = {braced(entries)};")
    return "\n".join(lines) if entries else ""


def c_array(name: str, array: np.ndarray, indent: str = "") -> str:
    """The C definition of a flat constant array. Floats are made finite, because under -Ofast a
    compiler assumes that no NaN or infinity exists."""
    values = array.ravel()
    if values.dtype == np.uint64:
        kind, items = "uint64_t", [f"{one:#x}u" for one in values.tolist()]
    elif values.dtype.kind != "f":
        kind, items = "int", list(map(str, values.astype(int).tolist()))
    elif values.itemsize == 8:
        kind, items = "double", list(map(repr, np.nan_to_num(values).tolist()))
    else:
        distinct, codes = np.unique(np.nan_to_num(values.astype(np.float32)), return_inverse=True)
        kind, items = "float", np.array([f"{one!s}f" for one in distinct], object)[codes].tolist()
    return f"static const {kind} {name}[] = {braced(items, indent)};"


def braced(items: Iterable[str], indent: str = "") -> str:
    """A C initialiser: the items in braces, on one line if they take up to 70 characters."""
    text = wrapped(list(items), f"{indent}    ")
    return f"{{\n{indent}    {text}}}" if len(text) > 70 else f"{{{text}}}"


def c_string(text: str) -> str:
    """A string literal. All but ASCII letters, digits, spaces, "." and "-" become octal escapes."""
    encoded = text.encode(errors="surrogatepass")
    safe = re.sub(rb"[^A-Za-z\d .-]", lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{safe.decode()}"'


def places(schema: Schema) -> np.ndarray:
    """The position of each feature in the row of numbers that the C code takes. A feature is at its
    column's position, but the scores of texts come after all columns."""
    result = schema.sources.copy()
    result[schema.from_words] = schema.n_columns + np.arange(schema.from_words.sum())
    return result


def vocabularies(schema: Schema) -> str:
    """C definitions of each text column's sorted hashes, weights and idf; empty without free text.

    A text's scores are computed from its *terms*, such as words. Each term has an `idf` (inverse
    document frequency) and `weights` (scores, terms), and `limits` clip the scores. The template
    "words.c" knows a term only by its hash, which it finds by a binary search.
    """
    if not schema.texts:
        return ""
    alphabet = _alphabet(schema.texts[0].any_script)
    lines, entries = [f"#define MODEL_HASH_FACTOR {_HASH_FACTOR:#x}u", *alphabet], list[str]()
    in_row = places(schema)
    for text in schema.texts:
        # C has no empty arrays, hence the term that no text has.
        hashes = np.array([*map(_hash, text.terms), 0], np.uint64)
        order = hashes.argsort()
        arrays = {
            "hashes": hashes[order],
            "weights": np.pad(text.weights.T, [(0, 1), (0, 0)])[order],
            "idf": np.pad(text.idf, (0, 1))[order],
            "limits": text.limits,
        }
        names = [f"model_{name}_{len(entries)}" for name in arrays]
        lines += map(c_array, names, arrays.values())
        # An entry is {column, place of the first score, n_scores, n_terms, the four arrays}.
        first = in_row[schema.features_of(text).start]
        sizes = text.column, first, len(text.weights), len(hashes)
        entries.append(braced([*(str(int(size)) for size in sizes), *names]))
    lines.append(f"static const struct model_vocabulary model_vocabularies[] = {braced(entries)};")
    return "\n".join(lines)


def _hash(term: str) -> int:
    """The 64-bit hash of a term, as the C code computes it."""
    value = 0
    for character in term:
        value = (value + ord(character)) * _HASH_FACTOR % 2**64
    return value


@cache
def _alphabet(any_script: bool) -> list[str]:
    """C definitions of the ranges of letters, and of the table with which C folds text as
    `caseless` does: "É" becomes "e" followed by a combining accent.

    The table has a row for each character that `caseless` changes, or that is a combining mark. A
    row holds the character, then the characters that replace it, and then zeros.
    """
    # C folds ASCII and the Korean syllables itself, and no character from 0x30000 on needs a row.
    codes = chain(range(0x80, 0xAC00), range(0xD7A4, 0x30000))
    without_case = caseless if any_script else plain_caseless
    parts = {char: " " if char.isspace() else normalize("NFD", char) for char in map(chr, codes)}
    folds = {char: "".join(map(without_case, part)) for char, part in parts.items()}
    rows = [char + fold for char, fold in folds.items() if char != fold or combining(char)]
    width = max(map(len, rows))
    # A code point takes 21 bits, so a mark's class, by which C sorts the marks, fits above them.
    padded = [row.ljust(width, "\0") for row in rows]
    table = np.array([[ord(c) | combining(c) << 21 for c in row] for row in padded])
    table[:, 0] %= 2**21  # C looks a row up by the bare code point.
    macros = [
        f"#define MODEL_LONGEST_FOLD {width - 1}",
        f"#define MODEL_ANY_SCRIPT {int(any_script)}",
    ]
    return [
        *macros,
        c_array("model_folds", table),
        c_array("model_letters", letter_ranges(any_script)),
    ]
