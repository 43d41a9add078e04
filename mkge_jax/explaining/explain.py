"""Chooses a triple's reasons among its clues. They depend on the triple and the stated facts alone."""

import weakref
from collections.abc import Sequence

import numpy as np

from mkge_jax.explaining import numbers, paths, peers, similarity, wording
from mkge_jax.explaining.reason import Clue, Reason
from mkge_jax.explaining.sources import Sources
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph
from mkge_jax.reranking.index import Index

MOST, _MOST_IF_WEAK = 3, 2
_STRONG, _WORTH_TELLING, _BESIDE_STRONG = 0.2, 0.02, 0.1
"""Strengths. One of 0.2 takes 2 hits of 3, 3 of 5, or 28 of 100."""
_SAME_KIND_DISCOUNT = 0.6
_FROM_THE_HEAD = paths.clues, numbers.by_difference
_FROM_EACH_END = (
    peers.by_one_fact,
    peers.by_many_facts,
    similarity.by_similar,
    similarity.by_closeness,
    numbers.by_range,
    peers.common,
)
_STATED = Clue("stated", ["The data states it."])
_DENIED = Clue("denied", ["It has been withdrawn, or marked as false."])
_NOTHING = Clue("none", ["No fact in the data speaks for it directly, so treat it as a guess."])

_sources: weakref.WeakKeyDictionary[Index, Sources] = weakref.WeakKeyDictionary()


def explain(
    index: Index, graph: Graph, attributes: Sequence[str], facts: np.ndarray, denied: Facts | None = None
) -> list[tuple[Reason, ...]]:
    """One to three reasons for each triple, the strongest first. Counts are kept for as long as the index lives.

    Args:
        graph: that of the index, for its labels.
        attributes: the names of the index's numbers.
    """
    sources = _sources.get(index) or _sources.setdefault(index, Sources(index, graph, attributes))
    is_stated = index.facts.contains(*facts.T)
    is_denied = denied.contains(*facts.T) if denied else np.zeros(len(facts), bool)
    return [
        _worded(sources, [_STATED] if stated else [_DENIED] if is_false else _chosen(sources, *triple), triple[::2])
        for triple, stated, is_false in zip(facts.tolist(), is_stated, is_denied, strict=True)
    ]


def _chosen(sources: Sources, head: int, relation: int, tail: int) -> list[Clue]:
    sides = sources.sides(head, relation, tail)
    if head == tail:
        clues = list(peers.loops(sources, sides[0]))
    else:
        clues = [clue for find in _FROM_THE_HEAD for clue in find(sources, sides[0])]
        clues += [clue for find in _FROM_EACH_END for side in sides for clue in find(sources, side)]
    doubts = [clue for side in sides for clue in peers.against(sources, side)]
    doubts = sorted(doubts, key=lambda clue: -clue.strength)[:1]
    if any(map(_is_strong, clues)):
        return _varied([clue for clue in clues if clue.strength >= _BESIDE_STRONG], MOST - len(doubts)) + doubts
    weak = _varied([clue for clue in clues if clue.strength >= _WORTH_TELLING], _MOST_IF_WEAK)
    if weak:
        weak[0] = weak[0]._replace(phrase=["Only weak evidence. ", *wording.capitalised(weak[0].phrase)])
    return (weak or [_NOTHING]) + doubts


def _is_strong(clue: Clue) -> bool:
    return clue.strength >= _STRONG and clue.count.hits > 1


def _varied(clues: list[Clue], most: int) -> list[Clue]:
    """The strongest, less those that repeat another, and with a bias towards a new kind.

    A single hit is told only where there is nothing better.
    """
    chosen: list[Clue] = []

    def worth(clue: Clue) -> tuple[bool, float]:
        return _is_strong(clue), clue.strength * _SAME_KIND_DISCOUNT ** sum(clue.kind == each.kind for each in chosen)

    while clues and len(chosen) < most:
        chosen.append(max(clues, key=worth))
        clues = [clue for clue in clues if clue.count.hits > 1 and not clue.rests_on & chosen[-1].rests_on]
    return chosen


def _worded(sources: Sources, clues: list[Clue], ends: Sequence[int]) -> tuple[Reason, ...]:
    texts = sources.wording.parts([wording.capitalised(clue.phrase) for clue in clues], ends)
    return tuple(
        Reason(
            clue.kind,
            parts,
            *clue.count,
            weak=clue.kind not in ("stated", "denied", "against") and not _is_strong(clue),
        )
        for clue, parts in zip(clues, texts, strict=True)
    )
