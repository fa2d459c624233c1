"""Choose and fit each column's maps, in causal order, given its parents as already moved."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from scipy.special import chdtri
from torch import Tensor

from twinaudit.causal.columns import Derived, RankedColumn, Unordered
from twinaudit.causal.effects import evidence
from twinaudit.causal.effects.balance import Balance, BalanceTest
from twinaudit.causal.effects.fits import Fit, is_coarse
from twinaudit.causal.effects.layers import Effect
from twinaudit.causal.effects.maps import Feature, GroupMap
from twinaudit.causal.effects.moved_rows import Group, MovedRows, Problem
from twinaudit.causal.effects.ties import ties_of
from twinaudit.causal.graph import Graph
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.causal.rows import EncodedRows

FEW_COLUMNS = 5  # with no more to move, every mechanism is cheap enough to fit in full and to try

_CHANCE = 1e-3  # a misfit that is any rarer under a right map is not put down to chance
_TOLERATED = 0.1  # an imbalance, in standard deviations, that no mechanism would improve on
# Once a parent moves at random, no later column can be expected to stay, or to move simply. Terms then
# cost about 2 each, as in Akaike's criterion: on real groups, higher charges left a fifth of the gap out.
_DENSE_GAIN, _DENSE_THRESHOLD, _DENSE_RATE = 25.0, -0.5, 0.35
_SEARCH = 1.5  # what the best of several families gains by chance, beyond what one would
_RANDOM_GAIN = 13.0
_POWERFUL = 1000  # effective people, with whom the test sees a misfit of a tenth of a standard deviation
_MAP_CHARGE, _MECHANISM_CHARGE = 3.0, 8.0  # in χ², for each group: a mechanism is judged on its own rows


@dataclass(frozen=True, eq=False)
class Choice:
    """For one column and group: the best map, whether it is used, and the test that judged it."""

    test: BalanceTest
    fit: Fit
    staying: float  # the misfit of no map at all
    moves: bool
    misfit: float  # of whatever moves the column in the end
    people: float  # the effective number: a misfit is that many times a squared standardised difference

    @property
    def gain(self) -> float:
        return self.staying - max(self.fit.cost, self.fit.misfit) - _SEARCH

    @property
    def imbalance(self) -> float:
        """How far the moved column is from the anchor group's beyond chance, in standard deviations."""
        return math.sqrt(max(self.misfit - chdtri(self.test.freedom, _CHANCE), 0) / self.people)


@dataclass(frozen=True, eq=False)
class Selection:
    """What moves each column: its maps or, for those in `mechanisms`, its mechanism."""

    thresholds: Mapping[Group, float]  # the gain that a map needs, where it is not the strict one
    dense: frozenset[Group] = frozenset()  # the groups in which a discrete column clearly differs
    effects: dict[str, Effect] = field(default_factory=dict)
    mechanisms: dict[str, Mechanism] = field(default_factory=dict)
    choices: dict[str, dict[Group, Choice]] = field(default_factory=dict)

    def choose(self, problem: Problem) -> Choice:
        earlier = [
            own[problem.group] for name in self.effects if problem.group in (own := self.choices[name])
        ]
        fits = [choice.fit for choice in earlier if choice.moves]
        likely = [each for fit in fits for _, each in fit.terms if isinstance(each, Feature)]
        ladder = problem.ladder(BalanceTest.of(problem.column, problem.compared, problem.offered, likely))
        fit, staying = (
            ladder.best(fits, _DENSE_RATE if problem.group in self.dense else 1.0),
            ladder.balance.staying,
        )
        choice = Choice(ladder.balance.test, fit, staying, False, staying, ladder.balance.people)
        return self.decided(choice, problem.group)

    def all_moving(self) -> "Selection":
        """With every column moved by its best map, however weak the evidence: noisier, but with no lean."""
        choices = {
            name: {group: replace(choice, moves=True) for group, choice in own.items()}
            for name, own in self.choices.items()
        }
        return replace(self, choices=choices)

    def decided(self, choice: Choice, group: Group) -> Choice:
        """A random move breaks exact relations with later columns, so it needs strong evidence."""
        lenient = group in self.dense or not choice.fit.map.random
        moves = choice.gain > (self.thresholds.get(group, evidence.STRICT) if lenient else _RANDOM_GAIN)
        return replace(choice, moves=moves, misfit=choice.fit.misfit if moves else choice.staying)


@dataclass(frozen=True, eq=False)
class Estimation:
    """`people` are in random order, and `graph` has only the edges that take effect."""

    people: EncodedRows
    graph: Graph
    anchors: tuple[Group, ...]
    seed: int
    mechanism_of: Callable[[str], Mechanism]  # is called only for the columns that may need one

    def selected(self) -> Selection:
        """First with a strict threshold, then with those that all the columns' evidence calls for."""
        strict, gains, dense = Selection({}), dict[Group, list[float]](), set[Group]()
        for name in _Pass(self, strict):
            for group, choice in strict.choices[name].items():
                gains.setdefault(group, []).append(choice.gain)
                if choice.fit.map.random and is_coarse(choice.test.column) and choice.gain > _DENSE_GAIN:
                    dense.add(group)
            if dense == self._groups:  # the remaining columns could change no threshold
                break
        thresholds = {
            g: _DENSE_THRESHOLD if g in dense else evidence.threshold(own) for g, own in gains.items()
        }
        list(_Pass(self, found := Selection(thresholds, frozenset(dense)), strict))
        return found

    def refitted(
        self,
        selection: Selection,
        weights: Tensor | float,
        mechanisms: Mapping[str, Mechanism],
        anew: str = "",
    ) -> dict[str, Effect]:
        """The same forms of map, but for the column `anew`, under other weights and with these mechanisms."""

        def again(name: str, problem: Problem) -> GroupMap | None:
            if anew and self.moved.index(name) < self.moved.index(anew):  # nothing has changed for it
                return {(own, code): each for own, code, each in selection.effects[name].maps}.get(
                    problem.group
                )
            choice = selection.choose(problem) if name == anew else selection.choices[name].get(problem.group)
            return problem.ladder(choice.test).again(choice.fit) if choice and choice.moves else None

        rows, effects = self.rows(weights), {}
        for name in self.moved:
            if name in mechanisms:
                rows.follow(mechanisms[name])
            else:
                effect = selection.effects[name]
                effect = replace(
                    effect, ties=tuple(tie for tie in effect.ties if tie in self.graph.parents[name])
                )
                effects[name] = rows.mapped(effect, partial(again, name))
        return effects

    def rows(self, weights: Tensor | float = 1.0) -> MovedRows:
        return MovedRows(self.people, self.graph, self.anchors, self.people.weights * weights, self.seed)

    @cached_property
    def moved(self) -> list[str]:
        return self.graph.descendants(name for name, _ in self.anchors)

    @cached_property
    def _groups(self) -> set[Group]:
        levels = {(name, int(code)) for name, _ in self.anchors for code in self.people.values[name].unique()}
        return levels.difference(self.anchors)

    @cached_property
    def ties(self) -> dict[str, tuple[str, ...]]:
        anchored = [self.people.values[name] == code for name, code in self.anchors]
        groups = [*anchored, *(~rows for rows in anchored)]
        return {name: ties_of(self.people, name, self.graph.parents[name], groups) for name in self.moved}


class _Pass:
    """One pass over the columns. Choices made `before` hold until an earlier column's changes."""

    def __init__(self, estimation: Estimation, found: Selection, before: Selection | None = None) -> None:
        self.estimation, self.found, self.before = estimation, found, before
        self.rows = estimation.rows()
        self.valid = set(found.thresholds) - found.dense if before else set()

    def __iter__(self) -> Iterator[str]:
        """Each column's name, once it is in `found`."""
        for name in self.estimation.moved:
            self.found.choices[name] = {}
            if effect := self._effect(name):
                self.found.effects[name] = effect
            else:
                self.found.mechanisms[name] = self.estimation.mechanism_of(name)
                self.rows.follow(self.found.mechanisms[name])
            if self.before and (name in self.before.effects) != bool(effect):
                self.valid.clear()
            yield name

    def _effect(self, name: str) -> Effect | None:
        """Maps stand for a direct effect. A column that is moved only through others has its mechanism."""
        graph, column, ties = self.rows.graph, self.rows.people.columns[name], self.estimation.ties[name]
        causes = {own for own, _ in self.rows.anchors if name in graph.descendants([own])}
        direct = causes <= set(graph.parents[name])
        if isinstance(column, Derived) or not (direct or ties):
            return None
        effect = self.rows.mapped(Effect(column, (), ties), partial(self._map, name))
        # A coupling keeps ranks in a whole group, and not within the levels of another sensitive column.
        crossed = effect.is_random and len({sensitive for sensitive, *_ in effect.maps}) > 1
        forced = crossed or self._states_differ(name)
        if not forced and (ties or not self._leaves_room(effect)):
            return effect
        choices, by_maps = self.found.choices[name], [stage[name] for stage in self.rows.route.stages]
        misfits = self._mechanism_misfits(name)
        cost = sum(each.misfit + each.moves * (each.fit.charge + _MAP_CHARGE) for each in choices.values())
        # In a small group a plain map passes for want of power, though it ignores its parents' moves.
        doubts = [min(each.people / _POWERFUL, 1) if self._follows(name) else 1 for each in choices.values()]
        if forced or sum(misfits.values()) + _MECHANISM_CHARGE * sum(doubts) < cost:
            choices |= {group: replace(choices[group], misfit=misfit) for group, misfit in misfits.items()}
            return None
        for stage, codes in zip(self.rows.route.stages, by_maps, strict=True):
            stage[name] = codes
        return effect

    def _map(self, name: str, problem: Problem) -> GroupMap | None:
        group = problem.group
        old = self.before.choices[name].get(group) if self.before and group in self.valid else None
        choice = self.found.choices[name][group] = (
            self.found.decided(old, group) if old else self.found.choose(problem)
        )
        if not old or choice.moves != old.moves:  # the other levels of this layer do not see these rows
            self.valid = {other for other in self.valid if other[0] == group[0] and other != group}
        return choice.fit.map if choice.moves else None

    def _leaves_room(self, effect: Effect) -> bool:
        """Whether the column's mechanism could do better than its maps, and so is worth trying."""
        if len(self.estimation.moved) <= FEW_COLUMNS:
            return bool(effect.maps) or self._follows(effect.column.name)
        return any(each.imbalance > _TOLERATED for each in self.found.choices[effect.column.name].values())

    def _follows(self, name: str) -> bool:
        """Whether a parent of the column has moved."""
        effects, mechanisms = self.found.effects, self.found.mechanisms
        return any(
            p in mechanisms or (p in effects and effects[p].maps) for p in self.rows.graph.parents[name]
        )

    def _mechanism_misfits(self, name: str) -> dict[Group, float]:
        self.rows.follow(self.estimation.mechanism_of(name))
        choices = self.found.choices[name]
        return {
            group: Balance(choices[group].test, compared).staying
            for layer, stage in enumerate(self.rows.route.stages[1:])
            for group, _, compared in self.rows.comparisons(
                self.rows.people.columns[name], layer, stage[name]
            )
            if group in choices
        }

    def _states_differ(self, name: str) -> bool:
        """Whether gaps or special codes depend on the group. Maps move amounts only."""
        column = self.rows.people.columns[name]
        if not isinstance(column, RankedColumn) or column.state_count == 1:
            return False
        states = column.states(self.rows.route.own[name]).double()
        flag = Unordered(name=name, levels=list(range(column.state_count)))
        for layer in range(len(self.rows.anchors)):
            for *_, compared in self.rows.comparisons(flag, layer, states):
                test = BalanceTest.of(flag, compared, self.rows.offered(name, layer), [], instruments=0)
                if Balance(test, compared).staying > chdtri(test.freedom, _CHANCE):
                    return True
        return False
