"""The audit spec: every key that a user can write, and what it may hold.

The docstrings of the keys become the descriptions in the JSON Schema.
"""

import math
import re
from contextlib import suppress
from difflib import get_close_matches
from enum import Enum
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from twinaudit.causal.graph import Graph, Stated, as_sets, formula_columns
from twinaudit.causal.levels import MAX_LEVELS, Level, find_level
from twinaudit.errors import InputError, suggestion

MAX_MODELS = 100
MAX_OTHER_GRAPHS = 20
MAX_FITS = 5000
MAX_CONTROLS = 200
_WIDEST_SHARE = 2  # above it, someone has typed a percentage or an amount
MAX_PROBABILITIES = 12
_MISSPELT = 0.85  # a likeness that "Whte" has to "White", and "Non-Hispanic" lacks to "Hispanic"
REMAINDER = "(others)"  # the group to which goes what a row's probabilities leave of 1
HTTP_BATCH, HTTP_TIMEOUT = 1000, 60.0  # rows and seconds, within the limits of the usual gateways


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lines(value: object) -> object:
    return [line for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


def _separator(typed: str) -> str:
    separator = "\t" if typed in ("tab", r"\t") else " " if typed == "space" else typed
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise ValueError('give one character, such as ";", or the word tab or space')
    return separator


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r:.60} is not an encoding. Try utf-8, cp1252 or utf-16") from None
    return name


def _folder_name(name: str) -> str:
    if re.search(r"[/\\\x00-\x1f]", name) or not name.strip(". "):
        raise ValueError("it names a folder of runs, so it needs a letter or digit, and no slashes")
    return name


def _endpoint(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give a URL such as https://host/invocations")
    if "@" in parts.netloc:
        raise ValueError("the spec is stored with every run, so keep secrets out of it. Use token_env")
    return url


def _radius(radius: float) -> float:
    if not 1e-9 <= radius <= 1e3:  # far beyond these, the metric net's squares leave the range of float32
        raise ValueError("give a distance from 1e-9 to 1000, in standard deviations of noise, such as 0.1")
    return radius


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("give the name of an environment variable, and not the secret itself")
    return name


Method = Literal["transport", "naive", "additive", "quantile", "ot"]
Share = Annotated[float, Field(ge=0, le=1)]
Edges = Annotated[
    list[str | tuple[str, str]],
    BeforeValidator(_lines, json_schema_input_type=str | list[str | tuple[str, str]]),
]
Levels = Annotated[
    list[Level], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=Level | list[Level])
]
Codes = Annotated[
    list[float], Field(max_length=20), BeforeValidator(_listed, json_schema_input_type=float | list[float])
]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=Level | list[Level])]
Text = Annotated[str, BeforeValidator(lambda value: value, json_schema_input_type=str | float)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Csv(Section):
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    """One character, or tab or space. By default, the one that splits the header into its columns."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The default is a point."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """The default is utf-8."""
    header_row: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The row of the header, from 1. By default, the row that holds the spec's columns."""
    names: Annotated[list[Text], Field(min_length=1)] | None = None
    """Every column's name, for a file with no header. With header_row, they replace that row."""
    na: Names = []
    """Cells that mean missing, besides empty ones."""
    sheet: Text | None = None
    """The sheet of a workbook. By default, the one that holds the spec's columns."""


class Range(Section):
    min: float | None = None
    """The lowest value kept."""
    max: float | None = None
    """The highest value kept."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no row would be kept. Swap them")
        return self


class Data(Section):
    path: str = ""
    """A file, folder or URL, relative to the spec. It may hold {date:%Y-%m-%d} or {last_month:%Y-%m}."""
    sql: str | None = None
    """A query that gives the table, in place of a path."""
    connection_env: Annotated[str, AfterValidator(_variable)] | None = None
    """The environment variable that holds the database's URL, with any password."""
    id: Text | None = None
    """A column that names each person once. With it, the order of the rows changes nothing."""
    weight: Text | None = None
    """A column of sampling weights."""
    keep: dict[str, Range | Levels] = {}
    """The rows to audit: for each column, its levels or a range."""
    missing: Literal["stop", "set_aside", "own_value"] = "stop"
    """What to do about a missing value in a column of the graph."""
    csv: Csv = Csv()
    """How to read a file that is ambiguous."""
    sha256: str | None = None
    """The data's hash, which a run writes into its stored spec."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not (self.path or self.sql):
            raise ValueError('the key "path" is missing. Add it')
        if self.path and self.sql:
            raise ValueError("choose one of path and sql")
        if bool(self.sql) != bool(self.connection_env):
            raise ValueError("sql and connection_env go together. Add the other")
        return self

    def read_from(self, path: str) -> Self:
        """The same settings, for a file that stands in for the path or the query."""
        return self.model_copy(update={"path": path, "sql": None, "connection_env": None})


def _text_keys(value: object) -> object:
    return {str(key): each for key, each in value.items()} if isinstance(value, dict) else value


class Estimated(Section):
    reference: Level
    """The reference level. If it has no column of its own, it takes what the others leave of 1."""
    probabilities: Annotated[
        dict[str, Text], Field(min_length=1, max_length=MAX_PROBABILITIES), BeforeValidator(_text_keys)
    ]
    """Each group, with the column that holds its probability. A row's recorded group comes before them."""

    @property
    def reference_level(self) -> str:
        return str(find_level(self.reference, self.probabilities) or self.reference)

    @property
    def levels(self) -> list[str]:
        """The groups that have a column, and then the one that takes the rest."""
        reference = self.reference_level
        return [*self.probabilities, REMAINDER if reference in self.probabilities else reference]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns, names = list(self.probabilities.values()), [level.casefold() for level in self.levels]
        for column in (column for column in columns if columns.count(column) > 1):
            raise ValueError(f'the column "{column}" is given for two groups. Give each its own')
        for level in (level for level in self.levels if names.count(level.casefold()) > 1):
            raise ValueError(f'"{level}" names two groups, or is spelt in two ways. Spell it once')
        if self.levels[-1] != REMAINDER and get_close_matches(names[-1], names[:-1], cutoff=_MISSPELT):
            hint = suggestion(self.reference, self.probabilities)
            raise ValueError(f'the reference "{self.reference}" has no column of its own. {hint}')
        return self


def _sensitive_form(value: object) -> str:
    return "(estimated)" if isinstance(value, dict | Estimated) else "(level)"


Sensitive = Annotated[
    Annotated[Level, Tag("(level)")] | Annotated[Estimated, Tag("(estimated)")],
    Discriminator(_sensitive_form),
]


class Outcome(Section):
    column: Text
    """The column that holds what really happened."""
    favourable: Levels | None = None
    """The level, or levels, that are good for the person."""


class Decision(Section):
    column: Text
    """The column that holds what was really decided, or the price that was set."""
    favourable: Levels | None = None
    """The level, or levels, that are good for the person. Without them the column holds an amount."""
    higher_is_better: bool = True
    """Whether a higher amount is better for the person. For a price it is false."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.favourable is not None and not self.higher_is_better:
            raise ValueError("favourable is for levels and higher_is_better for amounts. Keep one of the two")
        return self


class ColumnSpec(Section):
    kind: Literal["continuous", "ordered", "unordered"] | None = None
    """By default it is inferred, and shown by `twinaudit check`."""
    order: Annotated[list[Level], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    """The levels from low to high."""
    bands: Annotated[list[float], Field(min_length=1, max_length=100)] | None = None
    """Edges that cut a sensitive number into groups. A band includes its upper edge."""
    special: Codes | None = None
    """Numbers that are codes and not amounts. By default, any heap far outside the other values."""
    formula: str | None = None
    """How it is computed from other columns, as in "debt / income". Twins have it computed anew."""
    flags: Annotated[Names, Field(min_length=2)] | None = None
    """The 0/1 columns that together hold this one category. By default, such sets are found."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.flags and (
            len(set(self.flags)) < len(self.flags) or len(self.model_dump(exclude_none=True)) > 1
        ):
            raise ValueError("a set of flags names each flag once, and takes no other key")
        if (self.special or self.formula) and (self.order or self.bands or self.kind == "unordered"):
            raise ValueError("only a column of amounts has special codes or a formula")
        if self.order is not None and self.kind not in (None, "ordered"):
            raise ValueError(f"a column with an order cannot be {self.kind}")
        if self.bands and self.bands != sorted(set(self.bands)):
            raise ValueError("bands must rise")
        if self.bands and (self.order or self.kind == "unordered"):
            raise ValueError("a column with bands holds numbers. Take out its order or kind")
        return self


class Source(Enum):
    """Marks a key that names a model. The module of that name in `twinaudit.scorers` loads it."""

    PATH = "a file or folder, relative to the spec"
    OTHER = "anything else"


class ScorerSpec(Section):
    logistic: Annotated[Names | None, Source.OTHER] = None
    """Fit a logistic regression of the favourable outcome on these columns."""
    python: Annotated[str | None, Source.OTHER] = None
    """A function or estimator, as "module:name". It takes a DataFrame and gives a score per row."""
    onnx: Annotated[str | None, Source.PATH] = None
    """An ONNX file, relative to the spec."""
    lightgbm: Annotated[str | None, Source.PATH] = None
    """A LightGBM model file, relative to the spec."""
    xgboost: Annotated[str | None, Source.PATH] = None
    """An XGBoost model file, .json or .ubj, relative to the spec."""
    catboost: Annotated[str | None, Source.PATH] = None
    """A CatBoost .cbm file, relative to the spec."""
    skops: Annotated[str | None, Source.PATH] = None
    """A skops file, relative to the spec."""
    mlflow: Annotated[str | None, Source.PATH] = None
    """An MLflow model folder, relative to the spec. It needs trust."""
    http: Annotated[Annotated[str, AfterValidator(_endpoint)] | None, Source.OTHER] = None
    """The URL of an endpoint that speaks MLflow's scoring protocol."""
    column: Annotated[Text | None, Source.OTHER] = None
    """A column of logged scores, for a model that is not at hand."""
    saved: Annotated[str | None, Source.PATH] = None
    """A candidate's file from `twinaudit repair`, relative to the spec."""
    averages: Text | None = None
    """For a saved twin-averaged candidate, the model of this spec that it averages."""
    folder: str | None = None
    """Where a python scorer is imported from. The default is the spec's folder."""
    inputs: Names | None = None
    """The columns, in order, for a scorer that takes one matrix with no names."""
    version: Text | None = None
    """Lets the results of a python or http scorer be reused until the version changes."""
    favourable: Levels | None = None
    """The model's favourable classes. By default, the outcome's favourable levels."""
    threshold: float | None = None
    """A score at or above it is in the high class. By default the model decides, or else 0.5 does."""
    rescale: tuple[Annotated[float, Field(gt=0)], float] | None = None
    """A factor and then an offset for every score, with which a repair matches a mean price."""
    higher_is_better: bool = True
    """Whether the high class is the favourable one."""
    gate: bool = True
    """Whether this model's verdict counts towards the run's."""
    trust: bool | None = None
    """Lets an MLflow folder run its code, or a skops file hold types that skops does not vouch for."""
    token_env: Annotated[str, AfterValidator(_variable)] | None = None
    """The environment variable that holds an endpoint's bearer token."""
    batch: Annotated[int, Field(ge=1)] | None = None
    """The most rows in one call. The default is 1,000 for an endpoint, and otherwise no limit."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = None
    """The seconds that one call may take. The default is 60 for an endpoint, and otherwise no limit."""
    retries: Annotated[int, Field(ge=0, le=100)] | None = None
    """How often a call that loses its connection is tried again. The default is 3."""

    @property
    def rows_per_call(self) -> int | None:
        return self.batch or (HTTP_BATCH if self.http else None)

    @property
    def seconds_allowed(self) -> float | None:
        return self.timeout or (HTTP_TIMEOUT if self.http else None)

    @property
    def is_known_by_hash(self) -> bool:
        """False for code and endpoints, which can change while all that the spec names stays the same."""
        return self.sources not in ([], ["python"], ["http"])

    @property
    def path_key(self) -> str | None:
        """The key that says where the model's file or code is, if it has one."""
        return next((key for key in PATH_KEYS if getattr(self, key)), None)

    @property
    def sources(self) -> list[str]:
        """Which kinds of scorer are named: one, or none for a scorer that is passed from Python."""
        return [kind for kind in SOURCES if getattr(self, kind) is not None]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.sources) > 1:
            raise ValueError(f"choose one of {' and '.join(self.sources)}")
        if [] in (self.logistic, self.inputs):
            raise ValueError("its list of columns is empty. Name at least one")
        if self.rescale and (self.logistic or self.column):
            raise ValueError("rescale is for a model that can be called, and not logistic or column")
        if self.token_env and not self.http:
            raise ValueError("token_env is for an endpoint, so it needs http too")
        return self


_KINDS = {
    key: kind for key, field in ScorerSpec.model_fields.items() for kind in Source if kind in field.metadata
}
SOURCES = tuple(_KINDS)
PATH_KEYS = (*(key for key, kind in _KINDS.items() if kind is Source.PATH), "folder")


def _not_a_percentage(share: object) -> object:
    if str(share).endswith("%") or (isinstance(share, int | float) and share > _WIDEST_SHARE):
        raise ValueError("give a share of the refused person's value, such as 0.2 for 20%")
    return share


class Comparable(Section):
    same: Names = []
    """Columns in which the two people of a pair must be equal."""
    within: dict[Text, Annotated[float, Field(ge=0), BeforeValidator(_not_a_percentage)]] = {}
    """For each column, how far the accepted person's amount may lie from the refused person's, as a share."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in sorted(self.within.keys() & set(self.same)):
            raise ValueError(f'"{name}" is under both same and within. Keep one of the two')
        return self


def _epsilon(given: object) -> object:
    """One message for both kinds of value."""
    with suppress(ValueError):
        if given == "auto" or 0 < float(str(given)) < math.inf:
            return given
    raise ValueError("it must be a number above 0, in the units of the score, or auto")


class Limits(Section):
    cdp: Annotated[float, Field(ge=0)] | None = None
    """The largest mean change, up or down, between a group's scores and their twins'."""
    flip_rate: Share | None = None
    """The largest share of a group whose twins get the other decision."""
    impact_ratio: Share | None = None
    """The lowest ratio of a group's selection rate to the highest."""
    unfair_share: Share | None = None
    """The largest share of a group whose decision changes somewhere in their ball."""
    adjusted_gap: Annotated[float, Field(ge=0)] | None = None
    """The largest gap in score, either way, between a group and the reference at the same baseline."""
    reference_ratio: Share | None = None
    """The lowest ratio of a group's selection rate to the reference group's."""
    controlled_gap: Annotated[float, Field(ge=0)] | None = None
    """The largest gap in score, either way, between a group and the reference, given the controls."""
    controlled_gap_recorded: Annotated[float, Field(ge=0)] | None = None
    """The same for the recorded decision, as a share, or for the recorded price, in its own units."""
    one_sided: bool | None = None
    """Whether only harm to a group counts. A gap in its favour then passes, and flip_rate judges flip_up."""

    @property
    def bounds(self) -> dict[str, float]:
        """Each limit, by the measure that it judges."""
        stated = self.model_dump(exclude_none=True, exclude={"one_sided"})
        judged = {"flip_rate": "flip_up"} if self.one_sided else {}
        return {judged.get(name, name): bound for name, bound in stated.items()}


class RepairSpec(Section):
    train: str | None = None
    """A function, as "module:name", that returns an unfitted estimator or pipeline. Its class is searched."""
    folder: str | None = None
    """Where train is imported from. The default is the spec's folder."""
    budget: Annotated[int, Field(ge=1, le=MAX_FITS)] = 100
    """The most fits in the search."""
    tolerance: Share = 0.01
    """The AUC that a recommended candidate may lose or, of an amount, the share that its RMSE may rise."""
    model: Text | None = None
    """The model to improve on. By default the first that counts, with files and code before the rest."""
    matched: bool = True
    """Whether a repair's own candidates accept the same share as that model, or have the same mean price."""


class Spec(Section):
    """A twinaudit audit."""

    version: Annotated[int, Field(ge=1, le=1)]
    """The version of this format."""
    name: Annotated[Text, Field(min_length=1, max_length=200), AfterValidator(_folder_name)]
    """Names the audit and its folder of runs."""
    notes: Names = []
    """Sentences for the report, such as caveats about the data."""
    data: Data
    """The table, and which of its rows to audit."""
    sensitive: Annotated[dict[str, Sensitive], Field(min_length=1)]
    """Each sensitive column, with its reference level and, if it is estimated, its probabilities."""
    outcome: Outcome | None = None
    """What really happened. Error rates and logistic models need it."""
    decision: Decision | None = None
    """What was really decided, or the price that was set. It gives controlled_gap_recorded."""
    controls: Annotated[Names, Field(max_length=MAX_CONTROLS)] = []
    """Legitimate factors, which the regression behind controlled_gap holds equal."""
    segments: Names = []
    """Columns, such as product or region, within whose levels the findings are repeated."""
    comparable: Comparable | None = None
    """The rules for matched pairs. With this key, a run also writes a workbook of pairs for file review."""
    graph: Edges | None = None
    """Which columns cause which, in lines such as "a, b -> c, d" or as pairs of names. It is optional."""
    other_graphs: Annotated[dict[str, Edges], Field(max_length=MAX_OTHER_GRAPHS)] = {}
    """Named alternatives, to see whether the findings depend on the graph."""
    columns: dict[str, ColumnSpec] = {}
    """What should not be left to inference about a column."""
    resolving: Names = []
    """Columns whose differences are accepted as legitimate. Twins keep their values."""
    unaffected: Names = []
    """Columns that the sensitive attribute is held not to cause. With no graph, twins keep only these."""
    affected: Names | None = None
    """With no graph, the columns that it may cause, in order. Any others that a model reads come after."""
    models: Annotated[dict[str, ScorerSpec], Field(min_length=1, max_length=MAX_MODELS)]
    """The scorers to audit, by name."""
    methods: Annotated[list[Method], Field(min_length=1)] = ["transport"]
    """The ways of making twins that the report compares."""
    radius: Annotated[float, Field(gt=0), AfterValidator(_radius)] = 0.1
    """The distance, in noise, within which two people are comparable."""
    epsilon: Annotated[Annotated[float, Field(gt=0)] | Literal["auto"], BeforeValidator(_epsilon)] = 0.05
    """The largest difference in score between comparable people that counts as fair. auto scales to it."""
    min_group: Annotated[int, Field(ge=1)] = 30
    """A smaller group is listed as not assessed."""
    limits: Limits = Limits()
    """What the verdict is judged against."""
    repair: RepairSpec | None = None
    """How `twinaudit repair` looks for a fairer model. An audit ignores it."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes every random choice."""

    @property
    def estimated(self) -> dict[str, Estimated]:
        """The sensitive column that is known only as probabilities, if there is one."""
        return {name: own for name, own in self.sensitive.items() if isinstance(own, Estimated)}

    @property
    def references(self) -> dict[str, Level]:
        return {
            n: own.reference_level if isinstance(own, Estimated) else own for n, own in self.sensitive.items()
        }

    @property
    def probability_columns(self) -> list[str]:
        return [column for own in self.estimated.values() for column in own.probabilities.values()]

    @property
    def causal_graph(self) -> Graph:
        """Its columns are the causal model's, in which a set of flags is one."""
        stated = self.stated
        if self.graph is not None:
            return Graph.parse(self.graph, also=self.sensitive).given(stated)
        formulas = formula_columns(stated)
        implied = (name for column, inputs in formulas.items() for name in (*inputs, column))
        affected = [*(self.affected or []), *self.resolving, *implied]
        return Graph.from_order(self.sensitive, self.unaffected, affected).given(stated)

    @property
    def stated(self) -> Stated:
        return {name: column.model_dump(exclude_none=True) for name, column in self.columns.items()}

    @property
    def alternative_graphs(self) -> dict[str, Graph]:
        """Each has all the main graph's columns, so that their twins can be compared."""
        columns = self.causal_graph.columns
        graphs = {}
        for name, edges in self.other_graphs.items():
            try:
                graphs[name] = Graph.parse(edges, also=columns).given(self.stated)
            except InputError as error:
                raise InputError(f"other_graphs.{name}{str(error).removeprefix('graph')}") from None
        return graphs

    @property
    def modelled_columns(self) -> list[str]:
        """The columns of the graph, then any that only an alternative graph names."""
        graphs = [self.causal_graph, *self.alternative_graphs.values()]
        return list(dict.fromkeys(name for graph in graphs for name in graph.columns))

    @property
    def graph_columns(self) -> list[str]:
        """The table's columns that hold the `modelled_columns`."""
        return [source for name in self.modelled_columns for source in self.sources_of(name)]

    @property
    def other_roles(self) -> set[str]:
        """Columns that no model's reading puts in the graph, such as the id, outcome and logged scores."""
        roles = [self.data.id, self.data.weight, *self.probability_columns]
        roles += [each.column for each in (self.outcome, self.decision) if each]
        return {name for name in (*roles, *(scorer.column for scorer in self.models.values())) if name}

    @property
    def report_columns(self) -> list[tuple[str, str]]:
        """The table's columns that only a part of the report reads, each with the key that names it."""
        named = [(source, "controls") for name in self.controls for source in self.sources_of(name)]
        named += [(name, "segments") for name in self.segments]
        if self.comparable:
            named += [(name, "comparable.same") for name in self.comparable.same]
            named += [(name, "comparable.within") for name in self.comparable.within]
        return named + ([(self.decision.column, "decision")] if self.decision else [])

    def sources_of(self, name: str) -> list[str]:
        return (name in self.columns and self.columns[name].flags) or [name]

    @property
    def coded_columns(self) -> list[str]:
        """Those whose numbers, if they hold any, only name levels."""
        stated = [name for name, column in self.columns.items() if column.kind == "unordered"]
        return [*stated, *(name for name in self.sensitive if not self.bands_of(name))]

    def bands_of(self, name: str) -> list[float] | None:
        return self.columns[name].bands if name in self.columns else None

    @model_validator(mode="after")
    def _review_columns_can_serve(self) -> Self:
        roles = {self.data.id or "": "the id", **dict.fromkeys(self.sensitive, "sensitive")}
        for name, key in self.report_columns:
            if key.startswith(("segments", "comparable")) and name in roles:
                raise ValueError(
                    f'{key}: "{name}" is {roles[name]}, so the people who are compared do not share it. '
                    "Take it out"
                )
        for name in self.segments:
            if self.segments.count(name) > 1:
                raise ValueError(f'segments: "{name}" is listed twice. Keep one of the two')
        return self

    @model_validator(mode="after")
    def _estimated_can_serve(self) -> Self:
        if len(self.estimated) > 1:
            raise ValueError(
                "sensitive: only one column can have probabilities. Audit the other in a second spec"
            )
        for name in self.estimated:
            if name in self.data.keep:
                raise ValueError(
                    f'data.keep: "{name}" is estimated, so rows cannot be chosen by it. Take it out'
                )
            if name in self.columns:
                raise ValueError(
                    f'columns: "{name}" is estimated, so its probabilities name its levels. Take it out'
                )
        used = {
            "sensitive": list(self.sensitive),
            "controls": self.controls,
            "unaffected": self.unaffected,
            "affected" if self.graph is None else "graph": self.modelled_columns,
            **{f"models.{name}": scorer.logistic or [] for name, scorer in self.models.items()},
        }
        for key, name in (
            (key, name) for key in used for name in self.probability_columns if name in used[key]
        ):
            raise ValueError(
                f'{key}: "{name}" holds a group\'s probability, and so can have no other role. Take it out'
            )
        return self

    @model_validator(mode="after")
    def _repair_names_a_model(self) -> Self:
        if self.repair and (name := self.repair.model) is not None and name not in self.models:
            raise ValueError(
                f'repair.model: "{name}" is not among the models. {suggestion(name, self.models)}'
            )
        return self

    @model_validator(mode="after")
    def _controls_can_serve(self) -> Self:
        roles = {scorer.column: "a logged score" for scorer in self.models.values()}
        roles |= {self.decision.column if self.decision else None: "the decision", self.data.id: "the id"}
        roles.update(dict.fromkeys(self.sensitive, "sensitive").items())
        for name in self.controls:
            if name in roles:
                raise ValueError(f'controls: "{name}" is {roles[name]}, so it cannot be one. Take it out')
            if self.controls.count(name) > 1:
                raise ValueError(f'controls: "{name}" is listed twice. Keep one of the two')
        if self.decision and self.decision.column in (self.data.id, *self.sensitive):
            name = self.decision.column
            raise ValueError(f'decision: "{name}" is {roles[name]}. Name the column of decisions or prices')
        if self.limits.controlled_gap is not None and not self.controls:
            raise ValueError("limits: controlled_gap needs controls, as in controls: [dti, ltv]")
        if self.limits.controlled_gap_recorded is not None and not self.decision:
            raise ValueError("limits: controlled_gap_recorded needs decision: {column, favourable}")
        if (amount := self.decision) and amount.favourable is None:
            judged = self.limits.one_sided and self.limits.controlled_gap_recorded is not None
            if judged and "higher_is_better" not in amount.model_fields_set:
                raise ValueError(
                    "decision: one_sided must know what is good for a person. Add favourable or, for an "
                    "amount, higher_is_better (false for a price)"
                )
            if amount.column in self.columns and self.columns[amount.column].special:
                raise ValueError(
                    f'columns: the decision "{amount.column}" cannot have special codes. '
                    "List them under data.csv.na, or leave them out with data.keep"
                )
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        in_graph = list(dict.fromkeys([*self.graph_columns, *self.modelled_columns]))
        if self.graph is not None and self.affected is not None:
            raise ValueError("affected: the graph says what the attribute causes. Keep one of the two")
        flags = [*self.sensitive, *(flag for column in self.columns.values() for flag in column.flags or [])]
        for name in sorted(name for name in flags if flags.count(name) > 1):
            raise ValueError(f'columns: the flag "{name}" is sensitive, or is in two sets. Take it out')
        if len(set(self.methods)) < len(self.methods):
            raise ValueError("methods: one is listed twice. Keep one of the two")
        if self.data.id in in_graph:
            raise ValueError(f'graph: "{self.data.id}" is the id, which causes nothing. Take it out')
        for name in self.resolving:
            if name not in in_graph or name in self.sensitive:
                others = [column for column in in_graph if column not in self.sensitive]
                raise ValueError(
                    f'resolving: "{name}" is not among the columns that can be. {suggestion(name, others)}'
                )
        caused = self.causal_graph.descendants(self.sensitive)
        for name in sorted({*as_sets(self.unaffected, self.stated)} & {*caused}):
            why = "the graph says" if self.graph is not None else "its formula or its other flags say"
            raise ValueError(f'unaffected: {why} that the sensitive attribute causes "{name}"')
        for name, column in self.columns.items():
            if column.bands and name not in self.sensitive:
                raise ValueError(f'columns: only a sensitive column can have bands, and "{name}" is not one')
        for name, scorer in self.models.items():
            if scorer.logistic is not None and (self.outcome is None or self.outcome.favourable is None):
                raise ValueError(
                    f'models: "{name}" is fitted on the outcome, so add outcome: {{column, favourable}}'
                )
            if self.outcome and self.outcome.column in (scorer.logistic or []):
                raise ValueError(f'models: "{name}" cannot use the outcome that it predicts. Take it out')
            if scorer.averages is not None:
                called = [
                    n for n, own in self.models.items() if not (own.logistic or own.column or own.averages)
                ]
                if scorer.saved is None:
                    raise ValueError(f'models: "{name}" has averages, so it needs saved too')
                if scorer.averages not in called:
                    raise ValueError(
                        f'models: "{name}" can only average a model of this spec that can be called. '
                        + suggestion(scorer.averages, called)
                    )
            if scorer.column in in_graph:
                raise ValueError(f'models: the logged score "{scorer.column}" cannot also be in the graph')
        return self
