"""Wrong facts of the sorts that real data has, as examples to learn from."""

import numpy as np

from mkge_jax.cleaning.classifier import WRONG_SHARE
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts

_ANY_HOLDER, _COMMON_HOLDER, _ANY_ENTITY, _REVERSED, _OTHER_RELATION = range(5)
_SHARES = (0.45, 0.4, 0.09, 0.03, 0.03)
_STRANGERS, _LARGEST_STRANGER = 0.02, 30
_MIRRORED, _LEAST_ADDED, _MOST_ADDED = 0.15, 0.1, 0.6


def planted(facts: Facts, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About `count` wrong facts, and whether each stated fact is to stay beside them.

    Most have one end swapped for an entity that has the role too. Some take the place of the fact that they were made
    from, and some come with the other facts between its two ends, as when a program has added each fact's inverse.
    """
    stated, source = facts.triples, rng.integers(len(facts.triples), size=count)
    rows, way, end = stated[source], rng.choice(len(_SHARES), count, p=_SHARES), 2 * rng.integers(2, size=count)
    role = rows[:, 1] + facts.relations * (end > 0)

    def drawn(holders: np.ndarray, roles: np.ndarray) -> np.ndarray:
        bounds = triples.bounds(roles, facts.roles)
        return holders[roles.argsort(kind="stable")[rng.integers(bounds[role], bounds[role + 1])]]

    old, sides = rows[np.arange(count), end], triples.by_role(stated, facts.relations)
    choices = drawn(facts.anchor, facts.role), drawn(sides[:, 0], sides[:, 1]), rng.integers(facts.entities, size=count)
    rows[np.arange(count), end] = new = np.select([way == own for own in range(len(choices))], choices, old)
    rows[way == _REVERSED] = rows[way == _REVERSED, ::-1]
    rows[way == _OTHER_RELATION, 1] = rng.choice(stated[:, 1], (way == _OTHER_RELATION).sum())

    is_wrong = ~facts.contains(*rows.T)
    is_kept = np.ones(len(stated), bool)
    # Where nobody has two answers, as in a table's column, the wrong facts must have replaced right ones.
    several = np.bincount(facts.role, facts.sizes > 1, facts.roles) / np.maximum(facts.holders, 1)
    added = (_MOST_ADDED * several.reshape(2, -1).min(0) / WRONG_SHARE).clip(_LEAST_ADDED, _MOST_ADDED)
    is_kept[source[is_wrong & (rng.random(count) > added[stated[source, 1]])]] = False
    mirrored = np.flatnonzero(is_wrong & (new != old) & (rng.random(count) < _MIRRORED))
    pairs = triples.keys(np.sort(stated[:, ::2], axis=1))[0]
    order = pairs.argsort(kind="stable")
    start, stop = (pairs[order].searchsorted(pairs[source[mirrored]], side) for side in ("left", "right"))
    owner, place = triples.spans(start, stop - start)
    mirrors, owner = stated[order[place]], mirrored[owner]
    is_kept[order[place][~is_kept[source[owner]]]] = False
    mirrors[:, ::2] = np.where(mirrors[:, ::2] == old[owner, None], new[owner, None], mirrors[:, ::2])
    wrong = triples.distinct(np.concatenate([rows, mirrors]))
    return wrong[~facts.contains(*wrong.T)], is_kept


def strangers(facts: Facts, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Of a few entities, one fact each and all the others, as `bool[facts]`.

    Without those others they show that a fact is no worse for being all that is known of an entity.
    """
    is_stranger = (rng.random(facts.entities) < _STRANGERS) & (facts.degree <= _LARGEST_STRANGER)
    rows, ends = np.nonzero(is_stranger[facts.triples[:, ::2]])
    is_only, is_theirs, chosen = np.zeros(len(facts.triples), bool), np.zeros(len(facts.triples), bool), {}
    for place in rng.permutation(len(rows)).tolist():
        chosen[facts.triples[rows[place], 2 * ends[place]]] = rows[place]
    is_only[list(chosen.values())], is_theirs[rows] = True, True
    return is_only, is_theirs & ~is_only
