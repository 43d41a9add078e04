"""The features that compare the vectors of a pair, and so are made on the device."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mkge_jax.backend import jax, jnp, placing
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import Views
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking import features as pair
from mkge_jax.reranking import likeness
from mkge_jax.reranking.features import Features, Shortlist
from mkge_jax.reranking.likeness import Peers
from mkge_jax.retrieval.candidates import Queries, Retriever, Scored, Space, unpacked

PAIRS_AT_ONCE = 160
_QUERIES_IN_CACHE = 4
"""On a CPU, the candidates' rows are fetched for so many queries at a time."""


class PairTables(NamedTuple):
    """Tables that are read only for the shortlist.

    Attributes:
        content: `[entities, dim]`: the fused vectors less their structure, if they have both.
        surroundings: by space, from `likeness.surroundings`.
    """

    content: Any
    surroundings: Mapping[str, Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Named:
    """Features in one array, `[names, queries, candidates]`, since each array that is fetched costs time."""

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    values: jax.Array


class Comparisons:
    def __init__(self, retriever: Retriever, spaces: Mapping[str, Space], content: np.ndarray | None, facts: Facts):
        self._retriever, self._spaces, self._facts = retriever, spaces, facts
        of_content = {
            name: space.anchors for name, space in spaces.items() if name != FUSED and space.anchors is space.candidates
        }
        self._has = {name: table.any(1) for name, table in of_content.items()}
        surroundings = {name: likeness.surroundings(table, facts) for name, table in of_content.items()}
        self._tables = placing.on_one_device(PairTables(content, surroundings))

    def started(self, shortlist: Shortlist, scored: Scored) -> Callable[[], Features]:
        """Sets the device to work. The function that is returned waits for it."""
        retriever = self._retriever
        arrays = jax.tree.map(retriever.padded, (shortlist.candidates, pair.peers(shortlist, self._facts)))
        queries = retriever.arguments(shortlist.queries)
        measured = _compare(retriever.params, retriever.spaces, self._tables, scored, queries, *arrays)
        return functools.partial(self._finished, shortlist, measured)

    def of_pairs(self, queries: Queries, answers: np.ndarray) -> Features:
        """Those few of the features that need only the two ends, as `[queries, 1]`, for `PAIRS_AT_ONCE` at most."""
        arguments = placing.pad_rows(np.array([*queries, answers], np.int32).T, PAIRS_AT_ONCE)
        scores = _both_ways(self._retriever.params, arguments)
        features = {
            f"{name}: direct": np.vecdot(space.anchors[queries.anchors], space.candidates[answers])[:, None]
            for name, space in self._spaces.items()
        }
        features["vectors: score"], features["vectors: reversed"] = np.asarray(scores)[:, : len(answers), None]
        return features

    def _finished(self, shortlist: Shortlist, measured: _Named) -> Features:
        values = np.asarray(measured.values)[:, : len(shortlist.candidates)]
        features = dict(zip(measured.names, values, strict=True))
        relative = [name for name in features if name.endswith(("reversed", "alone", "direct", "holders max"))]
        own = np.array([features[name] for name in relative])
        features.update(zip((f"{name}, to the best" for name in relative), own - shortlist.best(own), strict=True))
        for name, has in self._has.items():
            features[f"query: anchor has {name}"] = has[shortlist.queries.anchors, None]
            features[f"query: candidate has {name}"] = has[shortlist.candidates]
        return features


def _score(params: Params, anchor: Views, relation: jax.Array, for_head: jax.Array, other: Views) -> jax.Array:
    return params.scorer.score(anchor, params.scorer.relation(params.relations, relation, for_head), other, for_head)


@jax.jit
def _both_ways(params: Params, arguments: jax.Array) -> jax.Array:
    anchors, relations, for_head = unpacked(params, arguments[:, :2])
    given, asked = params.rows(anchors), params.rows(arguments[:, 2])
    return jnp.stack(
        [_score(params, given, relations, for_head, asked), _score(params, asked, relations, ~for_head, given)]
    )


@jax.jit
def _compare(
    params: Params,
    spaces: Mapping[str, Space],
    tables: PairTables,
    scored: Scored,
    arguments: jax.Array,
    candidates: jax.Array,
    peers: Peers,
) -> _Named:
    of_query = functools.partial(_products, params, spaces, tables)
    together = min(_QUERIES_IN_CACHE, len(candidates)) if jax.default_backend() == "cpu" else len(candidates)
    features, to_answers = jax.lax.map(
        lambda own: of_query(*own), (*unpacked(params, arguments), candidates, peers.answers), batch_size=together
    )
    features["vectors: score"] = jnp.take_along_axis(scored.scores, candidates, axis=1)
    for name in spaces:
        measures = likeness.measure(scored.cosines[name], to_answers[name], candidates, peers)
        features |= {f"{name}: {measure}": values for measure, values in measures.items()}
    return _Named(tuple(features), jnp.stack([*features.values()]))


def _products(
    params: Params,
    spaces: Mapping[str, Space],
    tables: PairTables,
    anchor: jax.Array,
    relation: jax.Array,
    for_head: jax.Array,
    candidates: jax.Array,
    answers: jax.Array,
) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    """For one query: features, and by space the `[PEERS, candidates]` cosines with its known answers."""

    def rows(table: jax.Array) -> jax.Array:
        return jnp.take(table, candidates, axis=0, mode="clip")

    def cosines(vectors: jax.Array, table: jax.Array) -> jax.Array:
        return jnp.einsum("vd,cd->vc", vectors, rows(table), precision="highest")

    ends = params.rows(anchor), {view: rows(table) for view, table in params.views.items()}
    features, to_answers = {"vectors: reversed": _score(params, ends[1], relation, ~for_head, ends[0])}, {}
    if tables.content is not None:
        content = {FUSED: tables.content[anchor]}, {FUSED: rows(tables.content)}
        structure = [{FUSED: whole[FUSED] - part[FUSED]} for whole, part in zip(ends, content, strict=True)]
        features["vectors: content alone"] = _score(params, content[0], relation, for_head, content[1])
        features["vectors: structure alone"] = _score(params, structure[0], relation, for_head, structure[1])
    for name, space in spaces.items():
        if (around := tables.surroundings.get(name)) is None:
            to_answers[name] = cosines(space.candidates[answers], space.candidates)
            continue
        products = cosines(jnp.vstack([space.candidates[answers], around[anchor]]), space.candidates)
        to_answers[name], features[f"{name}: surroundings to candidate"] = products[:-1], products[-1]
        products = cosines(jnp.stack([space.anchors[anchor], around[anchor]]), around)
        features[f"{name}: anchor to surroundings"], features[f"{name}: surroundings"] = products
    return features, to_answers
