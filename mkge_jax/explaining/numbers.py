"""Clues from numeric attributes."""

from collections.abc import Iterator

import numpy as np

from mkge_jax.explaining.reason import Clue, Count, Phrase
from mkge_jax.explaining.sources import Side, Sources
from mkge_jax.explaining.wording import number

_ATTRIBUTES_TRIED, _NEAREST, _FACTS_COUNTED, _LEAST_FACTS = 8, 10, 2**15, 8
_LEAST_LIFT, _MOST_STRENGTH = 2, 0.08


def by_range(sources: Sources, side: Side) -> Iterator[Clue]:
    """The entities with nearly the anchor's value, and how many of them have the answer."""
    if not sources.attributes or len(sources.peers(side)) < 2:
        return
    anchor, kind = side.anchor, sources.kind_for(side)
    attributes = np.flatnonzero(np.isfinite(sources.numbers[anchor]))[:_ATTRIBUTES_TRIED]
    for attribute in attributes.tolist():
        values, name = sources.numbers[:, attribute], sources.attributes[attribute]
        others = np.flatnonzero(np.isfinite(values) & ((sources.kind == kind) | (kind == 0)))
        others = others[others != anchor]
        if len(others) <= _NEAREST:
            continue
        gaps = np.abs(values[others] - values[anchor])
        group = others[gaps <= np.partition(gaps, _NEAREST - 1)[_NEAREST - 1]]
        count = Count(int(sources.have_answer(group, side).sum()), len(group))
        if count.hits > 1 and sources.beats_usual(side, count):
            low, high = number(values[group].min()), number(values[group].max())
            span = low if low == high else f"from {low} to {high}"
            having = f"{count.hits:,} of the {count.cases:,} other {sources.plural(kind)} with {name} {span}"
            outcome = sources.wording.fact([having], side.role, [side.answer])
            phrase = [anchor, f" has {name} {number(values[anchor])}. ", *outcome, "."]
            yield Clue("numbers", phrase, count, count.least_share(len(attributes)), frozenset([("range", anchor)]))


def by_difference(sources: Sources, side: Side) -> Iterator[Clue]:
    """A number of the head and one of the tail differ as they do in the relation's facts. `side` is the head's.

    Many pairs that are no facts differ so too, which is why this is never more than weak evidence.
    """
    if not sources.differences or not sources.attributes:
        return
    (head, relation, tail), numbers, differences = side, sources.numbers, sources.differences
    for pair, (centre, spread) in zip(differences.attributes[relation], differences.usual[relation], strict=True):
        if not 0 <= pair.min() <= pair.max() < len(sources.attributes):
            continue
        of_heads, of_tails = numbers[:, pair[0]], numbers[:, pair[1]]
        low, high = (float(f"{bound:.2g}") for bound in (centre - 2 * spread, centre + 2 * spread))
        if not low <= of_tails[tail] - of_heads[head] <= high:
            continue
        anchors = sources.facts.anchor[sources.queries(relation)[:_FACTS_COUNTED]]
        query, _, answers = sources.facts.answers(anchors, np.array(relation)).spread(
            _FACTS_COUNTED // len(anchors) + 8
        )
        first, second = of_heads[anchors[query]], of_tails[answers]
        is_known = np.isfinite(first) & np.isfinite(second)
        first, second = first[is_known], second[is_known]
        hits, by_chance = (
            int(((low <= gaps) & (gaps <= high)).sum())
            for gaps in (second - first, np.random.default_rng(0).permutation(second) - first)
        )
        count = Count(hits, len(first), bool(len(answers) < sources.facts.counts[relation]))
        if count.cases >= _LEAST_FACTS and hits >= _LEAST_LIFT * max(by_chance, 1):
            facts = f"{'a sample of' if count.sampled else 'the'} {count.cases:,} {sources.wording.relation(relation)}"
            of_head = f" has {sources.attributes[pair[0]]} {number(of_heads[head])}, and "
            of_tail = f" has {sources.attributes[pair[1]]} {number(of_tails[tail])}, "
            difference = f"a difference of {number(of_tails[tail] - of_heads[head])}. "
            usual = f"It is from {number(low)} to {number(high)} in {hits:,} of {facts} facts with both numbers, "
            chance = f"and in {by_chance:,} of as many random pairs."
            phrase: Phrase = [head, of_head, tail, of_tail, difference, usual, chance]
            yield Clue("numbers", phrase, count, _MOST_STRENGTH * (1 - by_chance / hits), frozenset(["difference"]))
