"""Which entities suit a role, going by their kind and by the other roles that they have."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts

Result = TypeVar("Result")

_MISFIT = np.log(0.2)
_CACHED_VALUES = 2**23


class Affinity(NamedTuple):
    """For one role, `[entities]` each. An entity's traits are its roles and its kind.

    Attributes:
        share: the mean, over its traits, of the share of a trait's bearers that have the role.
        lift: the mean log of that share over what chance would give; `least_lift` is the lowest.
        is_misfit: whether it lacks the role, and its kind or its traits together speak clearly against it.
        answers: how many answers it has in the role.
        need: roughly how many answers in the role it is missing, were the data to grow by its own size.
    """

    share: np.ndarray
    lift: np.ndarray
    least_lift: np.ndarray
    is_misfit: np.ndarray
    answers: np.ndarray
    need: np.ndarray


class Affinities:
    def __init__(self, facts: Facts, kinds: Sequence[str]):
        self._facts = facts
        numbers = {kind: facts.roles + number for number, kind in enumerate(sorted(set(kinds) - {""}))}
        self._kind = np.array([numbers.get(kind, -1) for kind in kinds], int)
        has_kind = np.flatnonzero(self._kind >= 0)
        entity, trait = np.concatenate([facts.anchor, has_kind]), np.concatenate([facts.role, self._kind[has_kind]])
        order = np.argsort(entity, kind="stable")
        self._bearer, self._trait = entity[order].astype(np.intp), trait[order]
        self._trait_count = np.bincount(entity, minlength=facts.entities)
        self._first_trait = self._trait_count.cumsum() - self._trait_count
        # Entities without any fact say nothing about what goes together.
        self._is_linked = facts.degree > 0
        self._bearers = np.bincount(trait[self._is_linked[entity]], minlength=facts.roles + len(numbers))
        self._queries_by_role = np.split(np.argsort(facts.role, kind="stable"), np.cumsum(facts.holders))
        self.of = self.cached(self._of)

    def cached(self, of_role: Callable[[int], Result]) -> Callable[[int], Result]:
        """A function that gives `[entities]` arrays for a role, which now keeps as many as there is room for."""
        return functools.lru_cache(max(_CACHED_VALUES // self._facts.entities, 4))(of_role)

    def _of(self, role: int) -> Affinity:
        facts, queries = self._facts, self._queries_by_role[role]
        answers = np.zeros(facts.entities, np.int32)
        answers[facts.anchor[queries]] = facts.sizes[queries]
        holders = facts.anchor[queries]
        _, places = triples.spans(self._first_trait[holders], self._trait_count[holders])
        together = np.bincount(self._trait[places], minlength=len(self._bearers))
        by_chance = self._bearers * len(holders) / max(self._is_linked.sum(), 1)
        lift = np.log((together + 1) / (by_chance + 1), dtype=np.float32)
        share = (together / np.maximum(self._bearers, 1)).astype(np.float32)
        lift[role] = share[role] = 0

        others = np.maximum(self._trait_count - (answers > 0), 1).astype(np.float32)
        lifts = lift[self._trait]
        mean_lift, mean_share = (
            np.bincount(self._bearer, own, facts.entities).astype(np.float32) / others
            for own in (lifts, share[self._trait])
        )
        least_lift, has_traits = np.zeros(facts.entities, np.float32), self._trait_count > 0
        least_lift[has_traits] = np.minimum.reduceat(lifts, self._first_trait[has_traits])
        is_misfit = mean_lift < _MISFIT
        if len(self._kind):
            is_misfit |= (self._kind >= 0) & (lift[self._kind] < _MISFIT)
        is_misfit &= answers == 0
        # An entity without traits could be anything.
        plausibility = np.where(mean_lift != 0, mean_share + 1e-4, 0.1) * np.where(is_misfit, 0.01, 1)
        return Affinity(mean_share, mean_lift, least_lift, is_misfit, answers, _need(answers, plausibility))

    def at(self, roles: np.ndarray, entities: np.ndarray) -> Affinity:
        """For `[queries]` roles and `[queries, ...]` entities."""
        result = Affinity(*(np.empty(entities.shape, array.dtype) for array in self.of(int(roles[0]))))
        for rows in triples.groups(roles):
            own = entities[rows]
            for target, source in zip(result, self.of(int(roles[rows[0]])), strict=True):
                target[rows] = source[own]
        return result


def _need(answers: np.ndarray, plausibility: np.ndarray) -> np.ndarray:
    """The facts that are an entity's only one in the role stand for those of entities that have none yet."""
    holders = np.flatnonzero(answers)
    sizes = answers[holders]
    only, lacking = np.sum(sizes == 1) + 0.5, plausibility.sum() - plausibility[holders].sum() + 1e-3
    need = np.minimum(plausibility * (only / lacking), 4).astype(np.float32)
    need[holders] = (sizes.sum() - only + 1) / (sizes.sum() + 1) * sizes**0.8
    return need
