"""Clues from text and pictures."""

from collections.abc import Iterator

import numpy as np

from mkge_jax.explaining import nearest, peers
from mkge_jax.explaining.paths import BY_TEXT
from mkge_jax.explaining.reason import Clue, Count, Phrase
from mkge_jax.explaining.sources import Side, Sources
from mkge_jax.reranking import likeness

_PICTURE_TO_NAME = "image to name"
_LEAST_COSINE = 0.2
"""Two entities that are less alike in one space are not worth a search of it."""


def by_similar(sources: Sources, side: Side) -> Iterator[Clue]:
    """The entities most similar to the anchor, and how many of them have the answer."""
    if len(sources.peers(side)):
        kind = sources.kind_for(side)
        for space in filter(_is_plain, sources.nearest.spaces):
            by = _by(sources, space, side.anchor)
            cases: Phrase = [f"{sources.plural(kind)} most similar to ", side.anchor, by]
            yield from peers.named(sources, side, "similar", sources.nearest.to(space, side.anchor, kind), cases)


def by_closeness(sources: Sources, side: Side) -> Iterator[Clue]:
    """The answer is itself among the entities most similar to the anchor."""
    anchor, role, answer = side
    kind = int(sources.kind[answer])
    for space in sources.nearest.spaces:
        is_alike = _is_plain(space) and sources.nearest.cosine(space, anchor, answer) > _LEAST_COSINE
        if not (is_alike or space == _PICTURE_TO_NAME):
            continue
        closest = sources.nearest.to(space, anchor, kind).tolist()
        if answer not in closest:
            continue
        places = 1 if answer == closest[0] else nearest.COUNT
        lists, sampled = sources.nearest.sample(space, sources.kind_for(side), kind)
        pairs = [(entity, other) for entity, own in lists.items() if entity != anchor for other in own[:places]]
        entities, others = np.array(pairs, int).reshape(-1, 2).T
        count = Count(int(sources.facts.contains(entities, np.array(role), others).sum()), len(pairs), sampled)
        if count.hits:
            head, tail = (anchor, answer) if role < sources.facts.relations else (answer, anchor)
            outcome = sources.wording.such_pairs(head, tail, count, f"linked by {sources.wording.relation(role)}")
            phrase = [*_closeness(sources, side, space, places), ".", outcome]
            yield Clue("close", phrase, count, count.least_share(), frozenset([BY_TEXT if space == "text" else space]))


def _closeness(sources: Sources, side: Side, space: str, places: int) -> Phrase:
    everyone = f"Of all {sources.plural(int(sources.kind[side.answer]))}, "
    if space == _PICTURE_TO_NAME:
        place = " has the name that best fits" if places == 1 else f" has one of the {places} names that best fit"
        return [everyone, side.answer, f"{place} the picture of ", side.anchor]
    place = " is the most similar to " if places == 1 else f" is one of the {places} most similar to "
    return [everyone, side.answer, place, side.anchor, _by(sources, space, side.anchor)]


def _is_plain(space: str) -> bool:
    return likeness.counterpart(space) == space


def _by(sources: Sources, space: str, entity: int) -> str:
    if space != "text":
        return " by picture" if space == "image" else f" by their {space} features"
    columns = {"name": sources.graph.names, "description": sources.graph.descriptions}
    return f" by {' and '.join(name for name, column in columns.items() if column[entity]) or 'text'}"
