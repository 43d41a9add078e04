"""What speaks against a stated fact or number, in words and with counts."""

from collections.abc import Iterator

import numpy as np

from mkge_jax.cleaning import traits
from mkge_jax.cleaning.judging import Judge
from mkge_jax.cleaning.outliers import Outlier
from mkge_jax.explaining import wording
from mkge_jax.explaining.reason import Clue, Count, Phrase, Reason
from mkge_jax.graph import triples
from mkge_jax.graph.graph import Graph

_MOST, _FEWEST_CASES, _AT_ONCE = 3, 3, 8192
_RARE, _USUAL = 0.15, 0.5
"""The shares of other facts that must have some support for its lack to be told: with many cases, and with few."""
_UNLIKE, _NO_COSINE = 0.05, 1e-3
_NOTHING = Clue("none", ["Nothing in particular speaks against it."])
_UNSUPPORTED = Clue("against", ["Less in the data speaks for it than for most facts of its relation."])

Objections = Iterator[tuple[int, Clue]]
"""Each with the place of its triple, or of its side."""


def _how_many(count: Count, one: str, many: str) -> str:
    return f"none {one}" if not count.hits else f"only {count.hits:,} {one if count.hits == 1 else many}"


def _by_role(sides: np.ndarray, cosines: np.ndarray | float) -> np.ndarray:
    """One number that sorts by role, and then by cosine."""
    return 4.0 * sides[:, 1] + cosines


class Objector:
    def __init__(self, judge: Judge, graph: Graph):
        self._judge, self._graph, self._wording = judge, graph, wording.Wording(graph)
        self._peers, self._facts = judge.evidence.peers, judge.evidence.peers.facts
        sides = triples.by_role(judge.sample, self._facts.relations)
        self._usual_likeness = {
            name: np.sort(_by_role(sides, own.to_peers)[np.abs(own.to_peers) > _NO_COSINE])
            for name, own in self._peers.likeness(sides).items()
        }

    def clues(self, rows: np.ndarray) -> list[list[Clue]]:
        """All that speaks against each triple."""
        clues: list[list[Clue]] = [[] for _ in rows]
        for start in range(0, len(rows), _AT_ONCE):
            part = rows[start : start + _AT_ONCE]
            sides = triples.by_role(part, self._facts.relations)
            for place, clue in (*self._quotas(sides), *self._votes(sides), *self._routes(part), *self._likeness(sides)):
                clues[start + place % len(part)].append(clue)
        return clues

    def to_facts(self, rows: np.ndarray, is_doubtful: np.ndarray) -> list[tuple[Reason, ...]]:
        """One to three reasons for each triple, the strongest first."""
        clues, reasons = self.clues(rows), []
        for place, ends in enumerate(rows[:, ::2].tolist()):
            chosen = sorted(clues[place], key=lambda clue: -clue.strength)[:_MOST]
            reasons.append(self._worded(chosen or [_UNSUPPORTED if is_doubtful[place] else _NOTHING], ends))
        return reasons

    def to_number(self, outlier: Outlier) -> tuple[Reason, ...]:
        given, count = self._graph.attributes, len(outlier.peers)
        low, high = map(wording.number, np.quantile(outlier.peers, [0.1, 0.9], method="nearest").tolist())
        like = self._bearers(outlier.trait) if outlier.trait >= 0 else ["other entities"]
        value = f" is {low}" if low == high else f" is from {low} to {high}"
        phrase = [f"Among {count:,} ", *like, f", the usual {given.names[given.attribute[outlier.row]]}{value}."]
        return self._worded([Clue("against", phrase, Count(0, count))], [int(given.entity[outlier.row])])

    def _worded(self, clues: list[Clue], ends: list[int]) -> tuple[Reason, ...]:
        texts = self._wording.parts([wording.capitalised(clue.phrase) for clue in clues], ends)
        return tuple(Reason(clue.kind, parts, *clue.count) for clue, parts in zip(clues, texts, strict=True))

    def _bearers(self, trait: int) -> Phrase:
        """Follows a number, as in `12 other products`."""
        known, texts = self._peers.traits, self._judge.given.texts
        sort, about, value = (int(own[trait]) for own in (known.sort, known.about, known.value))
        if sort == traits.FACT:
            return ["other X with ", *self._wording.fact(["X"], about, [value])]
        if sort == traits.ROLE:
            return [f"other entities {self._wording.holding(about)}"]
        if sort == traits.KIND:
            return [f"other {self._wording.plural(texts[value])}"]
        if sort == traits.WORD:
            return [f"other entities with “{texts[value]}” in their text"]
        return [f"other entities with a similar {self._graph.attributes.names[about]}"]

    def _quotas(self, sides: np.ndarray) -> Objections:
        quota = self._peers.quota(sides)
        stated = self._facts.answers(sides[:, 0], sides[:, 1])
        for side in np.flatnonzero(quota.is_exceeded).tolist():
            (anchor, role, answer), count = sides[side].tolist(), Count(int(quota.hits[side]), int(quota.cases[side]))
            others = [other for other in stated.select(slice(side, side + 1)).pairs()[1].tolist() if other != answer]
            holders = self._wording.holding(role) + (f" {len(others):,} times or more" if len(others) > 1 else "")
            phrase = ["The data also has ", *self._wording.fact([anchor], role, wording.listed(others))]
            outcome = f"{_how_many(count, 'has', 'have')} more than {len(others):,}"
            phrase.append(f". Of the {count.cases:,} other entities {holders}, {outcome}.")
            yield side, Clue("against", phrase, count, 1 - (count.hits + 1) / (count.cases + 2))

    def _votes(self, sides: np.ndarray) -> Objections:
        """For each side, the trait that is of the most wrong kind, or else the surest one that does not support it."""
        peers, facts, votes = self._peers, self._facts, self._peers.votes(sides)
        side, trait, others, cases, hits = votes
        sort, is_sampled = peers.traits.sort[trait], np.tile(self._judge.is_sampled(sides[: len(sides) // 2]), 2)
        expected = others * (facts.holders[sides[side, 1]] - 1) / facts.entities
        is_misfit = (peers.quota(sides).answers[side] == 0) & (others >= _FEWEST_CASES) & (cases <= 0.1 * expected)
        is_misfit &= (sort == traits.KIND) & (expected >= 0.5) | (sort == traits.ROLE) & (expected >= 3)
        reliability = self._judge.usual_votes.reliability(peers, sides, votes, is_sampled) * ~votes.supports
        is_unexpected = (cases > 1) & (reliability >= _USUAL) | (cases >= 10) & (hits == 0) & (reliability >= _RARE)
        strength = np.where(is_misfit, 1 + (sort == traits.KIND) - 0.1 / (1 + expected), reliability * is_unexpected)
        order = np.lexsort((-cases, -strength, side))
        best = order[triples.run_starts(side[order])]
        for vote in best[strength[best] > 0].tolist():
            anchor, role, answer = sides[side[vote]].tolist()
            count = (
                Count(int(cases[vote]), int(others[vote]))
                if is_misfit[vote]
                else Count(int(hits[vote]), int(cases[vote]))
            )
            phrase = [anchor, " is like ", f"{count.cases:,} ", *self._bearers(int(trait[vote]))]
            if is_misfit[vote]:
                end = "head" if role < facts.relations else "tail"
                outcome: Phrase = [_how_many(count, "is", "are"), f" the {end} of any {self._wording.relation(role)}."]
            else:
                outcome = [_how_many(count, "has", "have"), " ", *self._wording.fact(["X"], role, [answer]), "."]
            yield int(side[vote]), Clue("against", [*phrase, ". Of those, ", *outcome], count, strength[vote])

    def _likeness(self, sides: np.ndarray) -> Objections:
        peers = self._facts.answers(sides[:, 2], self._facts.opposite(sides[:, 1])).count - 1
        for name, own in self._peers.likeness(sides).items():
            first, place, last = (
                self._usual_likeness[name].searchsorted(_by_role(sides, c)) for c in (-2, own.to_peers - _NO_COSINE, 2)
            )
            is_unlike = (place - first + 1 <= _UNLIKE * (last - first)) & (np.abs(own.to_peers) > _NO_COSINE)
            for side in np.flatnonzero(is_unlike & (peers >= _FEWEST_CASES) & (own.to_peers < _USUAL)).tolist():
                (anchor, role, answer), noun = sides[side].tolist(), "picture" if name == "image" else name
                count = Count(int(place[side] - first[side]), int(last[side] - first[side]), True)
                phrase = [f"The {noun} of ", anchor, f" is unlike those of the {peers[side]:,} other X with "]
                outcome = f". Of {count.cases:,} such facts, {_how_many(count, 'fits', 'fit')} worse."
                yield side, Clue("against", [*phrase, *self._wording.fact(["X"], role, [answer]), outcome], count, 0.4)

    def _routes(self, rows: np.ndarray) -> Objections:
        routes, usual = self._judge.evidence.routes, self._judge.usual_routes
        route, hits, cases = usual.judge(routes, rows, self._judge.is_sampled(rows))[1]
        shares = hits / (cases + 1)
        for place in np.flatnonzero((shares.max(1) >= _USUAL) & (hits.max(1) >= _FEWEST_CASES)).tolist():
            best, (head, relation, tail) = shares[place].argmax(), rows[place].tolist()
            count = Count(int(hits[place, best]), int(cases[place, best]), usual.is_sample(relation))
            first, second = divmod(int(route[place, best]), routes.types)
            steps = [("A", first - 1, "C"), ("C", second, "B")] if first else [("A", second, "B")]
            body = " and ".join(self._wording.rule_step(*step) for step in steps)
            among = f"{count.hits:,} of {'a sample of ' * count.sampled}{count.cases:,}"
            phrase = [f"In {among} other cases of A —{self._wording.relation(relation)}→ B, also {body}. Not so for "]
            yield place, Clue("against", [*phrase, head, " and ", tail, "."], count, shares[place, best])
