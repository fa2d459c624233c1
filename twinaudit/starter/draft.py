"""A first spec for a table: what can be inferred is filled in, and every guess is marked."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml

from twinaudit import storage
from twinaudit.causal.graph import MAX_COLUMNS, edge_lines
from twinaudit.causal.kinds import infer_column
from twinaudit.causal.levels import Level, band_index, band_names
from twinaudit.errors import InputError
from twinaudit.ingest.prepare import preflight
from twinaudit.ingest.selection import gaps, holds_levels
from twinaudit.ingest.source import UNNAMED
from twinaudit.ingest.tables import Table
from twinaudit.ingest.typed_table import TypedTable
from twinaudit.spec.keys import ColumnSpec, Data
from twinaudit.spec.loading import literal_path, load_spec, validated
from twinaudit.spec.plain_yaml import parse_yaml
from twinaudit.starter.guesses import (
    could_be_codes,
    higher_is_likely_better,
    likely_favourable,
    looks_like_id,
)

HEAD_ROWS = 250_000
HEAD_CELLS = 10_000_000
MAX_STARTER_GROUPS = 20
MAX_STARTER_LEVELS = 100

_PLAIN = re.compile(r"\w[\w ,.>-]*")


@dataclass(frozen=True)
class InitOptions:
    table: str
    sensitive: Sequence[str]
    outcome: str | None = None
    favourable: str | None = None
    score: str | None = None
    bands: Sequence[float | str] = ()
    leave_out: Sequence[str] = ()
    csv: dict[str, object] = field(default_factory=dict)


def write_starter(wishes: InitOptions, out: str) -> list[str]:
    """Write a spec that has passed the checks of a run, and return the guesses in it."""
    out = storage.absolute(out)
    if storage.exists(out):
        raise InputError(f"{out} already exists. Delete it, or choose another file with --out.")
    if not wishes.outcome and not wishes.score:
        raise InputError(
            "Name what to audit: --score for a column of scores, or --outcome for what happened."
        )
    try:
        draft = _Draft(wishes)
        text = draft.text(_relative(draft.path, storage.parent(out)))
        preflight(load_spec(parse_yaml(text.encode()), data=literal_path(draft.path)))
    except InputError as error:
        raise InputError(_with_flags(str(error))) from None
    try:
        storage.write_bytes(out, text.encode())
    except OSError as error:
        raise InputError(f"{out} cannot be written ({error.strerror}). Choose another --out.") from None
    return draft.guesses


class _Draft:
    def __init__(self, wishes: InitOptions) -> None:
        self.wishes, self.path = wishes, storage.absolute(wishes.table)
        self.guesses: list[str] = []
        self.left_out: dict[str, str] = {}
        self.id: str | None = None
        roles = [
            *((name, "--sensitive") for name in wishes.sensitive),
            *([(wishes.outcome, "--outcome")] if wishes.outcome else []),
            *([(wishes.score, "--score")] if wishes.score else []),
        ]
        named = [name for name, _ in roles]
        if len(set(named)) < len(named):
            raise InputError("--sensitive, --outcome and --score must name different columns.")
        data = validated(Data, {"path": self.path, "csv": wishes.csv})
        table = Table(data, named)
        for name, flag in [*roles, *((name, "--leave-out") for name in wishes.leave_out)]:
            table.require(name, flag)
        self.reader = TypedTable(table, data, {}, wishes.sensitive)
        for _ in self.reader.learn():
            pass
        for name in named:
            profile = self.reader.profiles[name]
            if doubt := profile.doubt() or profile.doubt_as_label(wishes.favourable):
                raise InputError(f"{table.name}: {doubt}")
        self.head, self.gappy = self._read()
        self.nodes: list[str] = []
        for name in self.reader.columns:
            if name not in named:
                if reason := self._reason_to_leave_out(name):
                    self.left_out[name] = reason
                    self.guesses.append(f'"{name}" is left out: {reason}.')
                else:
                    self.nodes.append(name)
        if not self.nodes:
            raise InputError(
                f"{table.name} has no other column that could go in a graph. Export more columns."
            )

    def _read(self) -> tuple[pd.DataFrame, set[str]]:
        """The first rows, the columns with gaps, and the size of every group."""
        tables: list[pa.Table] = []
        gappy: set[str] = set()
        self.sizes = {name: pd.Series(dtype=float) for name in self.wishes.sensitive}
        for chunk in self.reader.replay():
            if sum(map(len, tables)) < min(HEAD_ROWS, HEAD_CELLS // chunk.table.num_columns):
                tables.append(chunk.table)
            gappy |= {name for name in chunk.table.column_names if gaps(chunk.table[name]).any()}
            for name, sizes in self.sizes.items():
                if len(sizes) < HEAD_ROWS:
                    known = chunk.table[name].filter(~gaps(chunk.table[name])).to_pandas()
                    counts = known.value_counts().sort_index()
                    self.sizes[name] = sizes.add(counts, fill_value=0) if len(sizes) else counts
        return self.reader.frame(pa.concat_tables(tables), gappy), gappy

    def _reason_to_leave_out(self, name: str) -> str | None:
        profile, values = self.reader.profiles[name], self.head[name].dropna()
        if name in self.wishes.leave_out:
            return "you said so"
        if profile.holds_dates:
            return "it holds dates"
        if profile.stored is not None and not (profile.is_text or holds_levels(profile.stored)):
            return "it holds neither text nor numbers"
        if 2 * len(values) < len(self.head):
            return "most of it is missing"
        if (levels := values.nunique()) == 1:
            return "it is constant"
        if looks_like_id(name, values, profile):
            if not self.id and levels == self.reader.rows and not name.startswith(UNNAMED):
                self.id = name
            return "it looks like an id"
        if (doubt := profile.doubt()) and (profile.misread_numbers or levels <= MAX_STARTER_LEVELS):
            if profile.misread_numbers or not profile.cells["code"]:
                raise InputError(f"{self.reader.table.name}: {doubt} Or pass --leave-out {name!r}.")
            return "it holds codes or padded numbers, and needs a kind"
        if profile.is_text and levels > min(MAX_STARTER_LEVELS, max(len(values) // 2, 10)):
            return f"it has {levels:,} levels"
        if len(self.nodes) + len(self.wishes.sensitive) >= MAX_COLUMNS:
            return f"a graph takes {MAX_COLUMNS} columns at most"
        return None

    def text(self, path: str) -> str:
        wishes = self.wishes
        stem = re.sub(r"[\\\x00-\x1f]", "", self.reader.table.name.partition(".")[0]).strip() or "audit"
        groups = {name: self._groups(name) for name in wishes.sensitive}
        order = [*wishes.sensitive, *self.nodes]
        edges = [line for name in self.nodes for line in edge_lines(order[: order.index(name)], [name])]
        lines = [
            "# Written by `twinaudit init`. It runs as it stands, but review each line marked GUESS.",
            "version: 1",
            f"name: {_typed(stem[:200])}",
            "",
            "data:",
            f"  path: {_typed(literal_path(path))}",
            *([f"  id: {_typed(self.id)}"] if self.id else []),
            *self._scored(),
            *([f"  csv: {_typed(wishes.csv)}"] if wishes.csv else []),
            *self._missing(),
            "  # keep: {column: [level, level], other: {min: 18}}  # to audit only some rows",
            "",
            "# Each twin is the same person at this reference level. GUESS: the largest group.",
            f"sensitive: {_typed({name: reference for name, (reference, _) in groups.items()})}",
            *self._outcome(),
            "",
            "# GUESS, and an assumption that every finding rests on: each column is caused by all before it.",
            "# Edit it. Put causes first, and take out arrows into what the attribute cannot cause.",
            "graph:",
            *(
                f"  - {edge if isinstance(edge, str) and _PLAIN.fullmatch(edge) else _typed(edge)}"
                for edge in edges
            ),
            *(f"# Left out: {_typed(name)}, since {reason}." for name, reason in self.left_out.items()),
            "",
            "# Inferred kinds: continuous, ordered or unordered. Text can have an order: [low, high].",
            "columns:",
            *(
                f"  {_typed(name)}: {_typed({'bands': bands})}"
                for name, (_, bands) in groups.items()
                if bands
            ),
            *map(self._kind, self.nodes),
            "",
            "models:",
            *self._models(order),
            '  # mine: {python: "scoring:predict"}  # a function in scoring.py, beside this file',
            "  # exported: {onnx: model.onnx}",
            "",
            "# With limits, the audit gives a verdict.",
            "# limits: {cdp: 0.05, flip_rate: 0.1, impact_ratio: 0.8}",
        ]
        self.guesses.append("The graph takes each column to be caused by all before it. Edit it.")
        return "\n".join(lines) + "\n"

    def _groups(self, name: str) -> tuple[Level, list[float]]:
        sizes, bands = self.sizes[name], []
        if sizes.empty:
            raise InputError(f'--sensitive: the column "{name}" has no values. Choose another.')
        many = len(sizes) > MAX_STARTER_GROUPS
        only = len(self.sizes) == 1
        if pd.api.types.is_numeric_dtype(sizes.index) and (many or (only and self.wishes.bands)):
            median = sizes.index[int(np.searchsorted(sizes.cumsum(), sizes.sum() / 2))]
            edges = list(self.wishes.bands) or [float(min(median, sizes.index[-2]))]
            bands = validated(ColumnSpec, {"bands": edges}).bands or []
            if not self.wishes.bands:
                self.guesses.append(f'"{name}" is cut into two groups at its median, {bands[0]:g}.')
            sizes = sizes.groupby(np.array(band_names(bands))[band_index(sizes.index, bands)]).sum()
        elif only and self.wishes.bands:
            raise InputError(f'--bands: the column "{name}" does not hold numbers. Leave the bands out.')
        reference: Level = sizes.index.tolist()[int(sizes.argmax())]
        self.guesses.append(f'The reference level of "{name}" is its largest group, "{reference}".')
        return reference, [int(edge) if edge == int(edge) else edge for edge in bands]

    def _scored(self) -> list[str]:
        if (score := self.wishes.score) not in self.gappy:
            return []
        self.guesses.append(f'Rows with no "{score}" are set aside.')
        return [f"  keep: {_typed({score: {}})}  # only rows that have a score"]

    def _missing(self) -> list[str]:
        if not (gappy := [name for name in self.nodes if name in self.gappy]):
            return []
        share = self.head[gappy].isna().any(axis=1).mean()
        choice, meaning = (
            ("set_aside", "rows with a missing value are set aside")
            if share <= 0.25
            else ("own_value", "a missing value counts as a value of its own")
        )
        self.guesses.append(f"{share:.1%} of rows have gaps in the graph's columns, and {meaning}.")
        return [f"  missing: {choice}  # GUESS: {meaning}. Choose stop, set_aside or own_value."]

    def _outcome(self) -> list[str]:
        if not (name := self.wishes.outcome):
            return []
        if self.wishes.favourable is not None:
            return [f"outcome: {_typed({'column': name, 'favourable': self.wishes.favourable})}"]
        counts = self.head[name].value_counts()
        levels = counts.index[counts > 0].tolist()
        if len(levels) != 2:
            raise InputError(
                f'--outcome: the column "{name}" has {len(levels):,} levels and not two. Name the good one '
                "with --favourable, or audit a --score with no outcome."
            )
        favourable = likely_favourable(name, *levels)
        self.guesses.append(f'The favourable "{name}" is "{favourable}". If not, every finding is reversed.')
        outcome = _typed({"column": name, "favourable": favourable})
        return [f"outcome: {outcome}  # GUESS: this level is the good one for the person."]

    def _kind(self, name: str) -> str:
        values = self.head[name]
        column = infer_column(values)
        line = f"  {_typed(name)}: {{kind: {column.kind}}}"
        if marks := self.reader.profiles[name].gap_marks:
            self.guesses.append(f'"{marks[0]}" is a level of "{name}". If it means missing, pass --na.')
        return line + "  # GUESS: counts or grades. For codes, say unordered." * could_be_codes(
            column, values
        )

    def _models(self, columns: list[str]) -> list[str]:
        lines = []
        if score := self.wishes.score:
            better = higher_is_likely_better(score)
            self.guesses.append(f'A higher "{score}" is {"better" if better else "worse"} for the person.')
            lines += [
                "  logged:",
                f"    column: {_typed(score)}",
                f"    higher_is_better: {_typed(better)}  # GUESS",
                "    # threshold: 0.5  # where the decision changes; needed unless scores are probabilities",
            ]
        if self.wishes.outcome:
            lines += ["  baseline:  # fitted here, as a stand-in", f"    logistic: {_typed(columns)}"]
            lines += ["    gate: false"] if score else []
        return lines


def _typed(value: object) -> str:
    """A value as YAML on one line."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, width=math.inf, sort_keys=False
    )
    if "\n" in text.strip() or re.search("[\x85\u2028\u2029]", text):
        text = yaml.safe_dump(
            [value], default_flow_style=True, default_style='"', width=math.inf, sort_keys=False
        )
        text = re.sub(r'!!(?:int|float|bool) "', '"', text)
    return text.strip()[1:-1]


def _relative(path: str, folder: str) -> str:
    if storage.is_url(path) or storage.is_url(folder):
        return path
    relative = os.path.relpath(path, folder)
    return path if relative.startswith(os.path.join("..", "..")) else relative


def _with_flags(message: str) -> str:
    """There is no spec yet, so each advice names the flag beside the key."""
    return re.sub(r"(?:data\.)?\bcsv\.(\w+)", lambda key: f"--{key[1].replace('_', '-')} ({key[0]})", message)
