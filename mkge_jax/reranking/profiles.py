"""Statistics of each role. From them a ranker that has never seen a relation tells which evidence counts for it."""

import functools
from collections.abc import Mapping

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking import likeness
from mkge_jax.retrieval.tables import Table

_SAMPLE, _POPULAR = 128, 32
OF_COUNTS = ("top share", "concentration", "single holders", "single answers", "answers that are holders", "returned")
OF_EACH_SPACE = ("usual direct", "usual holders", "usual answers")


class Profiles:
    """
    Attributes:
        of: gives a role's statistics, by (group, name). The group is `relation` or a space.
        popular: gives a role's most frequent answers, and the share of its facts that each has.
    """

    def __init__(self, facts: Facts, directions: Mapping[str, Table]):
        self._facts, self._directions = facts, directions
        self.of, self.popular = functools.cache(self._of), functools.cache(self._popular)

    def _popular(self, role: int) -> tuple[np.ndarray, np.ndarray]:
        facts = self._facts
        answers = facts.of_role(facts.opposite(role))
        best = answers[triples.top(facts.sizes[answers], _POPULAR)]
        return facts.anchor[best], (facts.sizes[best] / max(facts.counts[role], 1)).astype(np.float32)

    def _of(self, role: int) -> dict[tuple[str, str], float]:
        facts, opposite, rng = self._facts, self._facts.opposite(role), np.random.default_rng(0)
        asked, count = facts.of_role(role), max(facts.counts[role], 1)
        sizes, times = facts.sizes[asked], facts.sizes[facts.of_role(opposite)]
        # A sample of the facts, each with another answer of its anchor and another holder of its answer.
        query = asked[sizes.cumsum().searchsorted(rng.integers(count, size=_SAMPLE * bool(len(asked))), "right")]
        anchor, roles = facts.anchor[query], np.full(len(query), role)

        def any_answer(anchors: np.ndarray, roles: np.ndarray) -> np.ndarray:
            answers = facts.answers(anchors, roles)
            return answers.values[answers.start + (rng.random(len(anchors)) * answers.count).astype(int)]

        answer = any_answer(anchor, roles)
        ends = (
            (anchor, answer),
            (anchor, any_answer(answer, facts.opposite(roles))),
            (any_answer(anchor, roles), answer),
        )
        statistics = (
            np.log((times.max(initial=0) + 0.1) / count),
            np.log((times @ (times - 1.0) + 1) / count**2),
            np.sum(sizes == 1) / count,
            np.sum(times == 1) / count,
            np.sum(facts.answers(answer, roles).count > 0) / _SAMPLE,
            np.sum(facts.contains(answer, roles, anchor)) / _SAMPLE,
        )
        found = {("relation", name): float(value) for name, value in zip(OF_COUNTS, statistics, strict=True)}
        for space, table in self._directions.items():
            for name, (first, second) in zip(OF_EACH_SPACE, ends, strict=True):
                cosines = np.vecdot(table[first], self._directions[likeness.counterpart(space)][second])
                cosines = cosines[(first != second) & (cosines != 0)]
                found[space, name] = float(cosines.sum() / (len(cosines) + 1))
        return found

    def at(self, roles: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        """`[queries, 1]` each."""
        distinct, place = triples.numbered(roles)
        profiles = [self.of(role) for role in distinct.tolist()]
        table = np.array([[*profile.values()] for profile in profiles], np.float32)[place]
        return dict(zip(profiles[0], table.T[..., None], strict=True))
