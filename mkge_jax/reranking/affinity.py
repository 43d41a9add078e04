"""Which entities suit a role, going by their kind and by the other roles that they have.

Those are an entity's traits. Entities with the same traits form a group, and all that follows from traits is worked
out once for each group. A graph of a million entities may have a few dozen.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.stage_settings import StageSettings

_CACHED_VALUES = 2**23
_LEAST_KNOWN_KINDS, _STRAY_SHARE = 5, 0.02


class Affinity(NamedTuple):
    """For one role, of each group or of some entities.

    Attributes:
        share: the mean, over the traits, of the share of a trait's bearers that have the role.
        lift: the mean log of that share over what chance would give; `least_lift` is the lowest.
        is_misfit: whether it lacks the role, and its kind or its traits together speak clearly against it.
        is_impossible: whether its kind has the role never, or only in a stray row. Without a kind, whether it is a
            misfit that shares no trait with any holder.
        penalty: what the prior adds for it as the holder of one more answer in the role.
        need: roughly how many answers in the role it is missing, were the data to grow by its own size. For a group
            of holders, it is that of one with a single answer.
    """

    share: np.ndarray
    lift: np.ndarray
    least_lift: np.ndarray
    is_misfit: np.ndarray
    is_impossible: np.ndarray
    penalty: np.ndarray
    need: np.ndarray


class Affinities:
    """
    Attributes:
        group: of each entity.
        members: how many each group has; `linked` is the same, or 0 if they have no facts.
        of: gives a role's `Affinity` by group.
    """

    def __init__(self, facts: Facts, kinds: Sequence[str], settings: StageSettings):
        self._facts, self._settings = facts, settings
        numbers = {kind: facts.roles + number for number, kind in enumerate(sorted(set(kinds) - {""}))}
        kind = np.array([numbers.get(kind, -1) for kind in kinds], np.int32) if numbers else np.full(facts.entities, -1)
        # The sum of a random number for each trait tells one set of traits from another.
        marks = np.random.default_rng(0).integers(2**62, size=facts.roles + len(numbers) + 1)
        signature, first_role = marks[kind], triples.bounds(facts.anchor, facts.entities)
        signature[facts.degree > 0] += np.add.reduceat(marks[facts.role], first_role[:-1][facts.degree > 0])
        self._signatures, example, group = np.unique(signature, return_index=True, return_inverse=True)
        self._marks = marks
        self.group, self.group_count, self._kind = group.astype(np.int32), len(example), kind[example]

        bearer, place = triples.spans(first_role[example], np.diff(first_role)[example])
        has_kind = np.flatnonzero(self._kind >= 0)
        bearer, trait = np.append(bearer, has_kind), np.append(facts.role[place], self._kind[has_kind])
        order = np.argsort(bearer, kind="stable")
        self._bearer, self._trait, self._bounds = bearer[order], trait[order], triples.bounds(bearer, len(example))
        self.members = np.bincount(group)
        # Entities without any fact say nothing about what goes together.
        self.linked = self.members * (facts.degree[example] > 0)
        self._bearers = np.bincount(trait, self.linked[bearer], facts.roles + len(numbers))
        self._with_one_answer = np.bincount(facts.role[facts.sizes == 1], minlength=facts.roles)
        self.of = functools.lru_cache(max(_CACHED_VALUES // len(example), 4))(self._of)

    def _of(self, role: int) -> Affinity:
        groups, traits, misfit = self.group_count, np.diff(self._bounds), np.log(self._settings.misfit_lift)
        is_holder = np.bincount(self._bearer[self._trait == role], minlength=groups) > 0
        together = np.bincount(self._trait, (self.members * is_holder)[self._bearer], len(self._bearers))
        by_chance = self._bearers * self._facts.holders[role] / max(self.linked.sum(), 1)
        lift = np.log((together + 1) / (by_chance + 1), dtype=np.float32)
        share = (together / np.maximum(self._bearers, 1)).astype(np.float32)
        lift[role] = share[role] = 0

        mean_lift, mean_share = (
            (np.bincount(self._bearer, values[self._trait], groups) / np.maximum(traits - is_holder, 1)).astype(
                np.float32
            )
            for values in (lift, share)
        )
        least_lift = np.zeros(groups, np.float32)
        least_lift[traits > 0] = np.minimum.reduceat(lift[self._trait], self._bounds[:-1][traits > 0])
        is_misfit = ~is_holder & ((mean_lift < misfit) | ((self._kind >= 0) & (lift[self._kind] < misfit)))

        of_kinds = together[self._facts.roles :].sum()
        is_stray = together <= _STRAY_SHARE * np.minimum(of_kinds, self._bearers)
        by_kind = is_stray[self._kind] & (of_kinds >= _LEAST_KNOWN_KINDS)
        is_impossible = np.where(self._kind >= 0, by_kind, is_misfit & (mean_share == 0))

        # An entity without traits could be anything.
        plausibility = np.where(mean_lift != 0, mean_share + 1e-4, 0.1) * np.where(is_misfit, 0.01, 1)
        # The facts that are an entity's only one in the role stand for those of entities that have none yet.
        only, facts = self._with_one_answer[role] + 0.5, self._facts.counts[role]
        lacking = plausibility @ (self.members * ~is_holder) + 1e-3
        need = np.where(is_holder, (facts - only + 1) / (facts + 1), np.minimum(plausibility * only / lacking, 4))
        if_holder = self._settings.quota_weight * np.log(np.clip(4 * (facts - only + 1) / (facts + 1), 0.02, 1))
        penalty = np.where(is_holder, np.float32(if_holder), self._settings.lift_weight * np.minimum(mean_lift, 0))
        return Affinity(mean_share, mean_lift, least_lift, is_misfit, is_impossible, penalty, need.astype(np.float32))

    def without(self, role: int, holders: np.ndarray) -> np.ndarray:
        """The groups that these holders would be in if they lacked the role, as far as there are such groups."""
        group, is_there = triples.find(self._signatures, self._signatures[self.group[holders]] - self._marks[role])
        return group[is_there]

    def kinds(self, entities: np.ndarray) -> np.ndarray:
        """A number for each entity's kind, or −1."""
        return self._kind[self.group[entities]].astype(np.int64)

    def answers_by_trait(self, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each role and each trait that ever goes with it: the role, whether the trait is a kind, and counts.

        Those are of the trait's bearers, by their number of answers in the role, from none to `most` or more. A holder
        that has no other role is left out, since without this one it would not be seen.
        """
        from scipy import sparse  # Answering does not need it.

        facts, shape = self._facts, (self.group_count, len(self._bearers))
        bears = sparse.csr_array((np.ones(len(self._trait)), (self._bearer, self._trait)), shape)
        is_seen = np.bincount(facts.anchor)[facts.anchor] > 1
        cells = facts.role * (most + 1) + np.minimum(facts.sizes, most) * is_seen, self.group[facts.anchor]
        found = (sparse.csr_array((np.ones(len(is_seen)), cells), (facts.roles * (most + 1), shape[0])) @ bears).tocoo()
        role, answers = np.divmod(found.row.astype(np.int64), most + 1)
        pairs, pair = triples.numbered(role * shape[1] + found.col)
        counts, (role, trait) = np.zeros((len(pairs), most + 1)), np.divmod(pairs, shape[1])
        counts[pair, answers] = found.data
        counts[:, 0] = self._bearers[trait] - counts.sum(1)
        is_another = role != trait
        return role[is_another], trait[is_another] >= facts.roles, counts[is_another]

    def at(self, roles: np.ndarray, entities: np.ndarray) -> Affinity:
        """For `[queries]` roles and `[queries, ...]` entities."""
        result = Affinity(*(np.empty(entities.shape, array.dtype) for array in self.of(int(roles[0]))))
        for rows in triples.groups(roles):
            groups = self.group[entities[rows]]
            for target, source in zip(result, self.of(int(roles[rows[0]])), strict=True):
                target[rows] = source[groups]
        return result

    def need(self, roles: np.ndarray, entities: np.ndarray) -> np.ndarray:
        """`Affinity.need`, which for a holder grows with its answers."""
        answers = self._facts.answers(entities, np.expand_dims(roles, tuple(range(1, entities.ndim)))).count
        return _grown(self.at(roles, entities).need, answers)

    def needs(self, role: int) -> np.ndarray:
        """The same for all entities."""
        return _grown(self.of(role).need[self.group], self._facts.answer_counts(role))


def _grown(need: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return need * np.maximum(answers, 1).astype(np.float32) ** 0.8
