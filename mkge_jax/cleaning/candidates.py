"""The pairs of entities that are worth comparing, found at a cost that is near linear in the entities.

Each function gives `int[pairs, 2]`. `kinds` has a number for each entity's kind, or -1.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mkge_jax.graph import triples
from mkge_jax.graph.inputs import Inputs

_NEAREST, _WINDOW = 4, 2
_LEAST_PROBES, _ALL_PROBES, _PROBES_AT_ONCE = 100, 2 * 10**7, 2 * 10**6
_LEAF, _TREES = 2048, 4
NO_PAIRS = np.zeros((0, 2), np.intp)


def may_be_one(kinds: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    one, other = kinds[first], kinds[second]
    return (first != second) & ((one == other) | (one < 0) | (other < 0))


def by_sorting(keys: Sequence[str]) -> np.ndarray:
    """Those that stand near each other in the order of their keys. An empty key takes no part."""
    order = np.array(sorted((entity for entity, key in enumerate(keys) if key), key=keys.__getitem__), np.intp)
    return _neighbours(order)


def _neighbours(order: np.ndarray) -> np.ndarray:
    return np.concatenate([np.stack([order[:-step], order[step:]], 1) for step in range(1, _WINDOW + 1)])


def by_tokens(weighted: sparse.csr_array, kinds: np.ndarray) -> np.ndarray:
    """For each row, those that share most of its rarest tokens, and those that have the very same tokens.

    A row follows its tokens from the rarest on, until it has met its share of `_ALL_PROBES` other rows.
    """
    count, tokens = weighted.shape
    holders, row = np.bincount(weighted.indices, minlength=tokens), np.arange(count).repeat(np.diff(weighted.indptr))
    order = np.lexsort((holders[weighted.indices], row))
    token, met = weighted.indices[order], np.append(0, holders[weighted.indices[order]].cumsum())
    is_followed = (met[1:] - met[weighted.indptr[row]] <= max(_LEAST_PROBES, _ALL_PROBES // count)) & (
        holders[token] > 1
    )
    row, token = row[is_followed], token[is_followed]
    probes = sparse.csr_array((weighted.data[order][is_followed], (row, token)), weighted.shape)
    by_token, sizes = (weighted > 0).T.tocsr().astype(np.float32), weighted.sum(1)

    work = np.bincount(row, holders[token], count).cumsum() // _PROBES_AT_ONCE
    found = []
    for start, stop in itertools.pairwise([*triples.run_starts(work).tolist(), count]):
        shared = (probes[start:stop] @ by_token).tocoo()
        first, second = shared.row + start, shared.col
        # The smaller of two duplicates finds the larger, in which it is contained. Size only settles ties.
        score = shared.data / sizes[first] * (sizes[first] / np.maximum(sizes[first], sizes[second])) ** 0.1
        order = np.argsort(first + 0.5 * (1 - score.astype(float) * may_be_one(kinds, first, second)))
        order = order[triples.place_in_run(first[order]) < _NEAREST]
        found.append(np.stack([first[order], second[order]], 1))

    checksums = weighted @ np.random.default_rng(0).random(tokens)
    equal = _neighbours(checksums.argsort(kind="stable"))
    return np.concatenate(
        [*found, equal[(checksums[equal[:, 0]] == checksums[equal[:, 1]]) & (sizes[equal[:, 0]] > 0)]]
    )


def by_vectors(unit: Inputs, kinds: np.ndarray) -> np.ndarray:
    """For each vector the nearest ones, among those that random cuts through the space leave in one part with it."""
    rng, everyone, found = np.random.default_rng(0), np.flatnonzero(unit.present), [NO_PAIRS]
    parts = [everyone] * (_TREES if len(everyone) > _LEAF else 1)
    while parts:
        vectors = unit.values[part := parts.pop()]
        if len(part) > _LEAF:
            one, other = vectors[rng.choice(len(part), 2, replace=False)]
            parts += np.array_split(part[(vectors @ (one - other)).argsort(kind="stable")], 2)
            continue
        cosines = np.where(may_be_one(kinds, part[:, None], part), vectors @ vectors.T, -2)
        for _ in range(2 if len(part) > 1 else 0):
            nearest = cosines.argmax(1)
            cosines[np.arange(len(part)), nearest] = -2
            found.append(np.stack([part, part[nearest]], 1))
    return np.concatenate(found)
