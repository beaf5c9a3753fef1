"""A model as C: the runtime in `runtimes/c.txt`, and the constants that it reads."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from evoens.data.schema import Schema
from evoens.data.targets import Classes
from evoens.data.times import PARTS, TimeColumn
from evoens.data.timetext import ORDERS
from evoens.data.vocabulary import loose_keys
from evoens.model.embedding import Embedding
from evoens.model.encoder import Encoder
from evoens.model.intervals import ResidualQuantiles
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.nearest import Nearest
from evoens.nn.activations import ACTIVATIONS

_LINKS = ("identity", "softmax", "log")
_NULL = "0"


def c_source(model: Model, name: str) -> str:
    """One file, whose symbols start with `name`."""
    runtime = (files("evoens.io") / "runtimes" / "c.txt").read_text("utf-8")
    prefixes = {"model_": f"{name}_", "MODEL_": f"{name.upper()}_"}
    head, tail = re.sub(r"\b(model|MODEL)_", lambda m: prefixes[m[0]], runtime).split("/* DATA */")
    return head + _Constants(name).of(model) + tail


class _Constants:
    """Collects arrays. Each method gives an initialiser, in the order of the runtime's fields."""

    def __init__(self, name: str) -> None:
        self._name, self._lines = name, list[str]()

    def of(self, model: Model) -> str:
        """All definitions."""
        schema, target, combiner = model.schema, model.target, model.combiner
        members = model.plain_members()
        widths = [size for member in members for size in member.networks[0].sizes]
        widths += [] if isinstance(combiner, Mix) else [len(combiner.encoder.columns)]
        counts = {
            "N_COLUMNS": schema.n_columns,
            "N_OUTPUTS": members[0].networks[0].sizes[-1],
            "N_FEATURES": len(schema.levels),
            "N_VOTES": len(getattr(combiner, "steps", ())),
            "N_MEMBERS": len(members),
            "WIDEST": max(widths),
            "N_NEURONS": max(sum(member.networks[0].sizes[1:]) for member in members),
        }
        texts = {"columns": [schema.column_name(i) for i in range(schema.n_columns)]}
        if isinstance(target, Classes):
            texts["classes"] = [str(label) for label in target.labels.tolist()]
            scaling = [_NULL] * 3
        else:
            scaling = [self._doubles(target.centre), self._doubles(target.scale)]
            scaling.append(self._doubles(np.broadcast_to(target.floor, target.scale.shape)))
        whole = _braced(
            self._schema(schema),
            self._structs("member", [self._member(member) for member in members]),
            self._mix(combiner) if isinstance(combiner, Mix) else _braced(_NULL, _NULL),
            _NULL if isinstance(combiner, Mix) else self._nearest(combiner),
            *scaling,
            self._intervals(model.intervals) if model.intervals else _NULL,
        )
        name = self._name
        lines = [f"#define {name.upper()}_{key} {count}" for key, count in counts.items()]
        for key, values in texts.items():
            declaration = f"const char *const {name}_{key}[{len(values)}]"
            lines += [f"extern {declaration};", f"{declaration} = {_block(map(_text, values))};"]
        lines += [*self._lines, f"static const struct {name}_whole {name}_data = {whole};"]
        return "\n".join(lines)

    def _schema(self, schema: Schema) -> str:
        times = {time.column: position for position, time in enumerate(schema.times)}
        parts = iter(PARTS.index(part) for time in schema.times for part in time.parts)
        features, levels = [], []
        tops = np.full(len(schema.levels), np.nan) if schema.ranges is None else schema.ranges[:, 1]
        tops = np.nan_to_num(tops, nan=np.finfo(float).max)
        for column, names, top in zip(schema.sources.tolist(), schema.levels, tops.tolist()):
            part = next(parts) if column in times else -1
            features.append(_braced(column, len(names or ()), times.get(column, -1), part, top))
            if column in times or not names:
                continue
            keys = dict(zip(names, loose_keys(names)))
            for level, code in schema.codes_by_spelling(column).items():
                key = keys.get(level)
                number = (1, repr(key)) if isinstance(key, float) else (0, 0)
                levels.append(_braced(column, code, _text(level), *number))
        return _braced(
            self._structs("feature", features),
            len(levels),
            self._structs("category", levels),
            len(times),
            self._structs("calendar", [self._calendar(time) for time in schema.times]),
        )

    def _calendar(self, time: TimeColumn) -> str:
        changes, offsets = (time.zone.changes, time.zone.offsets) if time.zone else ((), ())
        return _braced(
            time.column,
            int(time.holds_dates),
            int(time.compact),
            list(ORDERS).index(time.order) if time.order else -1,
            _braced(
                *(time.weekdays.index(day) if day in time.weekdays else -1 for day in range(7))
            ),
            len(changes),
            self._doubles(changes),
            self._doubles(offsets),
        )

    def _member(self, member: BaggedMember) -> str:
        first, kinds = member.networks[0], list(ACTIVATIONS)
        encoders = [self._encoder(e) for e in member.encoders if isinstance(e, Encoder)]
        embeddings = [self._embedding(e) for e in member.encoders if isinstance(e, Embedding)]
        return _braced(
            len(member.networks),
            len(member.encoders),
            len(first.layers),
            _LINKS.index(member.link.name),
            self._structs("encoder", encoders),
            self._structs("embedding", embeddings),
            self._optional(member.trend),
            self._ints(first.sizes),
            self._ints([kinds.index(name) for layer in first.hidden for name in layer]),
            self._doubles(member.link.zero),
            self._doubles(member.link.limits),
            self._numbers(np.concatenate([network.weights for network in member.networks])),
        )

    def _encoder(self, encoder: Encoder) -> str:
        return _braced(
            len(encoder.columns),
            encoder.ramps.shape[1],
            int(encoder.n_bent),
            self._ints(encoder.columns),
            self._ints(encoder.offsets),
            self._doubles(encoder.ramps.T),
            self._doubles(encoder.lookups),
        )

    def _embedding(self, embedding: Embedding) -> str:
        return _braced(
            len(embedding.columns),
            embedding.vectors.shape[1],
            self._ints(embedding.columns),
            self._ints(embedding.starts),
            self._doubles(embedding.knots),
            self._numbers(embedding.vectors),
        )

    def _optional(self, embedding: Embedding | None) -> str:
        return self._structs("embedding", [self._embedding(embedding)] if embedding else [])

    def _intervals(self, intervals: ResidualQuantiles) -> str:
        fields = _braced(
            *intervals.residuals.shape[1:],
            repr(intervals.widest),
            self._doubles(intervals.levels),
            self._doubles(intervals.knots),
            self._doubles(intervals.residuals),
            self._doubles(np.broadcast_to(intervals.floor, len(intervals.knots))),
            self._optional(intervals.log_scale),
        )
        return self._structs("spread", [fields])

    def _mix(self, mix: Mix) -> str:
        votes = [weight for step in mix.steps for weight in step.weights.ravel()]
        return _braced(self._doubles(mix.weights), self._doubles(votes))

    def _nearest(self, nearest: Nearest) -> str:
        fields = _braced(
            self._encoder(nearest.encoder),
            len(nearest.points),
            self._doubles(nearest.points),
            _NULL if nearest.targets is None else self._doubles(nearest.targets.T),
            _NULL if nearest.winners is None else self._ints(nearest.winners),
        )
        return self._structs("neighbours", [fields])

    def _numbers(self, values: np.ndarray) -> str:
        """Weights in single precision where that is theirs. NumPy writes a float exactly."""
        if values.itemsize == 8:
            return _braced(self._doubles(values), _NULL)
        distinct, codes = np.unique(values.astype(np.float32).ravel(), return_inverse=True)
        texts = np.array([f"{value!s}f" for value in distinct], object)
        return _braced(_NULL, self._array("float", texts[codes].tolist()))

    def _ints(self, values: ArrayLike) -> str:
        return self._array("int", list(map(str, np.ravel(values).astype(int).tolist())))

    def _doubles(self, values: ArrayLike) -> str:
        """Only finite ones: under -Ofast, a compiler may assume that there are no others."""
        finite = np.nan_to_num(np.ravel(values).astype(np.float64))
        return self._array("double", list(map(repr, finite.tolist())))

    def _structs(self, kind: str, items: Sequence[str]) -> str:
        return self._array(f"struct {self._name}_{kind}", items)

    def _array(self, kind: str, items: Sequence[str]) -> str:
        """Define an array, and give its name. C has no empty ones."""
        if not items:
            return _NULL
        name = f"{self._name}_a{len(self._lines)}"
        self._lines.append(f"static const {kind} {name}[] = {_block(items)};")
        return name


def _block(items: Iterable[str]) -> str:
    listed = list(items)
    step = max(1, 96 // (max(map(len, listed)) + 1))
    lines = (",".join(listed[at : at + step]) for at in range(0, len(listed), step))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


def _braced(*parts: object) -> str:
    return "{" + ", ".join(map(str, parts)) + "}"


def _text(text: str) -> str:
    """A string literal in which everything but letters, digits and spaces is an octal escape."""
    safe = re.sub(rb"[^\w .-]", lambda m: b"\\%03o" % m[0][0], text.encode(errors="surrogatepass"))
    return f'"{safe.decode()}"'
