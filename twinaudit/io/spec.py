"""The audit spec: every key that a user can write, and what it may hold."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from twinaudit.causal.graph import Graph
from twinaudit.causal.levels import Level
from twinaudit.errors import suggestion

Method = Literal["transport", "naive", "additive", "quantile", "ot"]
Edges = list[str | tuple[str, str]]
Share = Annotated[float, Field(ge=0, le=1)]


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Levels = Annotated[list[Level], BeforeValidator(_listed, json_schema_input_type=Level | list[Level])]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Csv(Section):
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    names: list[str] | None = None
    na: Names = []
    sheet: str | None = None


class Range(Section):
    min: float | None = None
    max: float | None = None


class Data(Section):
    path: str
    id: str | None = None
    weight: str | None = None
    keep: dict[str, Range | Levels] = {}
    missing: Literal["stop", "set_aside", "own_value"] = "stop"
    csv: Csv = Csv()
    sha256: str | None = None


class Outcome(Section):
    column: str
    favourable: Levels | None = None


class ColumnSpec(Section):
    kind: Literal["continuous", "ordered", "unordered"] | None = None
    order: list[Level] | None = None
    bands: Annotated[list[float], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.order is not None and self.kind not in (None, "ordered"):
            raise ValueError(f"a column with an order cannot be {self.kind}")
        if self.bands and self.bands != sorted(set(self.bands)):
            raise ValueError("bands must rise")
        return self


class ScorerSpec(Section):
    logistic: Names | None = None
    python: str | None = None
    onnx: str | None = None
    column: str | None = None
    folder: str | None = None
    version: str | None = None
    favourable: Levels | None = None
    threshold: float | None = None
    higher_is_better: bool = True
    gate: bool = True

    @property
    def sources(self) -> list[str]:
        """Which kinds of scorer are named: one, or none for a scorer that is passed from Python."""
        return [kind for kind in ("logistic", "python", "onnx", "column") if getattr(self, kind) is not None]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.sources) > 1:
            raise ValueError(f"choose one of {' and '.join(self.sources)}")
        return self


class Limits(Section):
    cdp: Annotated[float, Field(ge=0)] | None = None
    flip_rate: Share | None = None
    impact_ratio: Share | None = None
    unfair_share: Share | None = None


class Spec(Section):
    version: Annotated[int, Field(ge=1, le=1)]
    name: Annotated[str, Field(min_length=1, max_length=200)]
    notes: Names = []
    data: Data
    sensitive: Annotated[dict[str, Level], Field(min_length=1)]
    outcome: Outcome | None = None
    graph: Edges
    other_graphs: dict[str, Edges] = {}
    columns: dict[str, ColumnSpec] = {}
    resolving: Names = []
    unaffected: Names = []
    fitted: str | None = None
    models: Annotated[dict[str, ScorerSpec], Field(min_length=1)]
    methods: list[Method] = ["transport"]
    radius: Annotated[float, Field(gt=0)] = 0.1
    epsilon: Annotated[float, Field(gt=0)] = 0.05
    min_group: Annotated[int, Field(ge=1)] = 30
    limits: Limits = Limits()
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @property
    def causal_graph(self) -> Graph:
        return Graph.parse(self.graph, also=self.sensitive)

    @property
    def alternative_graphs(self) -> dict[str, Graph]:
        """Each has all the main graph's columns, so that their twins can be compared."""
        columns = self.causal_graph.columns
        return {name: Graph.parse(edges, also=columns) for name, edges in self.other_graphs.items()}

    @property
    def graph_columns(self) -> list[str]:
        """The columns of the graph, then any that only an alternative graph names."""
        graphs = [self.causal_graph, *self.alternative_graphs.values()]
        return list(dict.fromkeys(name for graph in graphs for name in graph.columns))

    def bands_of(self, name: str) -> list[float] | None:
        return self.columns[name].bands if name in self.columns else None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        in_graph = self.graph_columns
        for name in self.resolving:
            if name not in in_graph or name in self.sensitive:
                others = [column for column in in_graph if column not in self.sensitive]
                raise ValueError(
                    f'resolving: "{name}" is not among the columns that can be. {suggestion(name, others)}'
                )
        for name in set(self.unaffected).intersection(self.causal_graph.descendants(self.sensitive)):
            raise ValueError(f'unaffected: the graph says that the sensitive attribute causes "{name}"')
        for name, column in self.columns.items():
            if column.bands and name not in self.sensitive:
                raise ValueError(f'columns: only a sensitive column can have bands, and "{name}" is not one')
        for name, scorer in self.models.items():
            if scorer.logistic is not None and (self.outcome is None or self.outcome.favourable is None):
                raise ValueError(
                    f'models: "{name}" is fitted on the outcome, so add outcome: {{column, favourable}}'
                )
            if scorer.column in in_graph:
                raise ValueError(f'models: the logged score "{scorer.column}" cannot also be in the graph')
        return self
