"""Clues from what joins a triple's two ends: another fact, a mention, or a short path."""

from collections.abc import Hashable, Iterator

import numpy as np

from mkge_jax.explaining import links
from mkge_jax.explaining.reason import Clue, Phrase
from mkge_jax.explaining.sources import Side, Sources

DIRECT, BY_TEXT = "the link between the ends", "the texts of the ends"
_CHAINS_TRIED, _LONG_CHAINS_TRIED = 24, 3
_DISCOUNTS, _LEAST_STRENGTHS = {1: 1.0, 2: 0.9, 3: 0.7}, {1: 0.0, 2: 0.03, 3: 0.2}
"""By length. A longer path is harder to follow, so it has to be better."""

_Chain = tuple[int, ...]
"""The types of a path's links, from head to tail."""


def clues(sources: Sources, side: Side) -> Iterator[Clue]:
    """`side` is the head's."""
    head, relation, tail = side
    paths = _direct(sources, side) | _of_two_steps(sources, side) | _of_three_steps(sources, side)
    for chain, visited in paths.items():
        count = sources.links.count(relation, chain, int(sources.kind[head]), int(sources.kind[tail]))
        count = count if count.sampled else count._replace(cases=count.cases - 1)
        strength = count.least_share(1 if len(chain) == 1 else len(paths)) * _DISCOUNTS[len(chain)]
        is_telling = chain[-1] != relation or sources.beats_usual(side, count)  # Any path may end in a common answer.
        if is_telling and strength > _LEAST_STRENGTHS[len(chain)]:
            kind = "path" if len(chain) > 1 else "link" if chain[0] < sources.facts.roles else "mention"
            rests_on: set[Hashable] = {*visited[1:-1]} or {DIRECT if kind == "link" else BY_TEXT}
            counted = sources.wording.such_pairs(head, tail, count, _outcome(sources, relation, chain))
            yield Clue(kind, [*_told(sources, chain, visited), ".", counted], count, strength, frozenset(rests_on))


def _direct(sources: Sources, side: Side) -> dict[_Chain, _Chain]:
    _, types = sources.links.to(np.array([side.anchor]), side.answer)
    return {(link_type,): (side.anchor, side.answer) for link_type in types.tolist()}


def _of_two_steps(sources: Sources, side: Side) -> dict[_Chain, _Chain]:
    """For each chain, the path through the entity with the fewest facts. The search starts at the smaller end."""
    head, _, tail = side
    is_reversed = sources.facts.degree[tail] < sources.facts.degree[head]
    start, end = (tail, head) if is_reversed else (head, tail)
    first, middles = sources.links.of(start)
    place, second = sources.links.to(middles, end)
    order = np.argsort(sources.facts.degree[middles[place]], kind="stable")
    paths: dict[_Chain, _Chain] = {}
    for one, middle, two in np.stack([first[place], middles[place], second], axis=1)[order].tolist():
        chain = (sources.links.opposite(two), sources.links.opposite(one)) if is_reversed else (one, two)
        if middle != end and chain not in paths and _is_plain(sources, chain, (head, middle, tail)):
            paths[chain] = head, middle, tail
            if len(paths) == _CHAINS_TRIED:
                break
    return paths


def _of_three_steps(sources: Sources, side: Side) -> dict[_Chain, _Chain]:
    """Those of the best mined rules, if they are made of facts that all point the same way."""
    paths: dict[_Chain, _Chain] = {}
    if not sources.walker or not sources.path_rules:
        return paths
    for walked in sources.walker.walk(np.array([side.anchor]), np.array([side.role]))[1:2]:
        rows = np.flatnonzero(walked.end == side.answer)
        for row in rows[np.argsort(-walked.confidence[rows], kind="stable")]:
            chain = tuple(sources.path_rules.spelled(int(walked.body[row]))[1:])
            visited = tuple(int(entities[row]) for entities in walked.visited)
            is_straight = {link_type // sources.facts.relations for link_type in chain} in ({0}, {1})
            is_wanted = is_straight and len(paths) < _LONG_CHAINS_TRIED and chain not in paths
            if is_wanted and _is_plain(sources, chain, visited):
                paths[chain] = visited
    return paths


def _is_plain(sources: Sources, chain: _Chain, visited: _Chain) -> bool:
    """Whether a reader can follow the path.

    It has one mention at most, made by one of its ends. It does not turn back along a link that could lead to where
    it came from, unless that is all it does: then it is told as something that both ends have.
    """
    roles = sources.facts.roles
    if max(chain) >= roles:
        outward = chain[0] if chain[0] >= roles else sources.links.opposite(chain[1])
        return min(chain) < roles and outward - roles in (links.ENDS_IN_NAME, links.EARLY_MENTION)
    return _is_shared(sources, chain) or not any(
        sources.links.has(visited[step], chain[step], visited[step - 1]) for step in range(1, len(chain))
    )


def _is_shared(sources: Sources, chain: _Chain) -> bool:
    return len(chain) == 2 and chain[1] == sources.links.opposite(chain[0])


def _told(sources: Sources, chain: _Chain, visited: _Chain) -> Phrase:
    if _is_shared(sources, chain):
        return sources.wording.fact(["both ", visited[0], " and ", visited[2]], chain[0], [visited[1]])
    steps: list[str | int] = []
    for number, (source, link_type, target) in enumerate(zip(visited, chain, visited[1:], strict=False), 1):
        steps.append("" if number == 1 else ", and " if number == len(chain) else ", ")
        is_reversed, sort = divmod(link_type - sources.facts.roles, links.SORTS)
        if link_type < sources.facts.roles:
            steps += sources.wording.fact([source], link_type, [target])
        else:
            source, target = (target, source) if is_reversed else (source, target)
            steps += sources.wording.mention(source, sort, target)
    return steps


def _outcome(sources: Sources, relation: int, chain: _Chain) -> str:
    name, relations = sources.wording.relation(relation), sources.facts.relations
    if len(chain) > 1 or not relations <= chain[0] < 2 * relations:
        return f"linked by {name}"
    return "linked both ways" if chain[0] == relation + relations else f"linked by {name} the other way round"
