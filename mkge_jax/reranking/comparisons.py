"""What is measured on the vectors of a query and its candidates, and so on the devices.

Each device compares the candidates whose rows it holds. No row of a table moves.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import sharding
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.retrieval import scan, tables
from mkge_jax.retrieval.tables import Blocks

_QUERIES_IN_CACHE = 4
"""On a CPU, the candidates' rows are fetched for so many queries at a time."""
_ROWS_PER_HOLDER = 12
"""A matrix product gets through so many rows in the time that it takes to fetch one."""


class Rows(NamedTuple):
    """Whole tables, or their rows for some entities. `spaces` and `neighbour_means` are by space."""

    views: Views
    content: Any
    spaces: Mapping[str, Any]
    neighbour_means: Mapping[str, Any]


class Peers(NamedTuple):
    """Entities to compare with, padded with −1.

    Attributes:
        holders: `[queries, candidates, peers]`: anchors that already have the candidate as an answer in this role.
        answers: `[queries, peers]`: the anchor's known answers.
    """

    holders: np.ndarray
    answers: np.ndarray


class Compared(NamedTuple):
    """Queries as the devices get them. `answers` is by space `[queries, peers, width]`, with zeros for padding."""

    anchors: Rows
    roles: Any
    answers: Mapping[str, Any]
    candidates: Any
    holders: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Named:
    """Measures in one array, `[names, queries, candidates]`, since each array that is fetched costs time."""

    names: tuple[tuple[str, str], ...] = dataclasses.field(metadata={"static": True})
    values: jax.Array


def peers(shortlist: Shortlist, facts: Facts, most: int) -> Peers:
    """Of many, an evenly spread few. The anchor is no peer of its own."""
    anchors, roles = shortlist.queries

    def spread(answers: triples.Answers) -> np.ndarray:
        chosen, (query, place, peer) = np.full((answers.count.size, most), -1, np.int32), answers.spread(most)
        chosen[query, place] = peer
        return chosen.reshape(*answers.count.shape, most)

    holders = spread(facts.answers(shortlist.candidates, facts.opposite(roles)[:, None]))
    return Peers(np.where(holders == anchors[:, None, None], -1, holders), spread(facts.answers(anchors, roles)))


def compare(index: Index, shortlist: Shortlist) -> dict[tuple[str, str], np.ndarray]:
    """`[queries, places]` measures by (group, name). The group is `vectors` or a space."""
    count, blocks = len(shortlist.candidates), index.blocks
    pad = functools.partial(scan.padded, size=blocks.size_for(count))
    anchors, roles = map(pad, shortlist.queries)
    holders, answers = map(pad, peers(shortlist, index.facts, index.settings.peers))
    of_anchors = Rows(index.tables.views, index.tables.content, index.tables.directions, index.neighbour_means)
    of_candidates = of_anchors._replace(spaces={name: index.candidate_table(name) for name in of_anchors.spaces})
    batch = Compared(
        anchors=jax.tree.map(lambda table: table[anchors], of_anchors),
        roles=roles,
        answers={name: table[answers] * (answers >= 0)[..., None] for name, table in of_candidates.spaces.items()},
        candidates=pad(shortlist.candidates),
        holders=holders,
    )
    placed = jax.tree.map(lambda table: table.on_devices, of_candidates)
    measured = blocks.launched(
        program(index.params.scorer, blocks, index.settings.vote_sharpness), placed, index.relations, batch
    )
    return dict(zip(measured.names, np.asarray(measured.values)[:, :count], strict=True))


def program(scorer: Scorer, blocks: Blocks, sharpness: float) -> Any:
    """From (the candidates' tables as `Rows`, the relation table, `Compared`) to the measures."""
    return tables.on_each_device(_compare, blocks.mesh, scorer, sharding.platform(blocks.mesh) == "cpu", sharpness)


def _compare(scorer: Scorer, is_cpu: bool, sharpness: float, whole: Rows, relations: Any, batch: Compared) -> _Named:
    rows, count = tables.row_count(whole.views), len(batch.roles)
    candidates, holders = (sharding.own_index(ids, rows) for ids in (batch.candidates, batch.holders.swapaxes(1, 2)))
    batch = batch._replace(candidates=candidates, holders=holders)
    is_small = rows <= _ROWS_PER_HOLDER * holders[0].size
    of_query = functools.partial(_products, scorer, whole, relations, not is_small)
    together = min(_QUERIES_IN_CACHE, count) if is_cpu else count
    measures, to_answers, to_holders = jax.lax.map(of_query, batch, batch_size=together)
    if is_small:
        to_holders = {
            name: _among_all(batch.anchors.spaces[name], table, holders) for name, table in whole.spaces.items()
        }

    def held(values: jax.Array, ids: jax.Array) -> jax.Array:
        """A cosine of exactly 0 is that of padding, or of an entity without a vector."""
        return sharding.total(jnp.where((ids >= 0) & (ids < rows), values, 0))

    measures = {name: held(values, candidates) for name, values in measures.items()}
    for name in whole.spaces:
        cosines = {"holders": held(to_holders[name], holders), "answers": held(to_answers[name], candidates[:, None])}
        for peer, values in cosines.items():
            number = jnp.sum(values != 0, 1, dtype=jnp.float32)
            measures[name, f"{peer} max"] = jnp.where(number > 0, jnp.max(values, 1, where=values != 0, initial=-1), 0)
            measures[name, f"{peer} mean"] = values.sum(1) / jnp.maximum(number, 1)
        votes = jnp.exp(sharpness * (cosines["holders"] - 0.5))
        measures[name, "holders vote"] = jnp.log1p(10 * jnp.sum(votes, 1, where=cosines["holders"] != 0))
    return _Named(tuple(measures), jnp.stack([*measures.values()]))


def _among_all(anchors: jax.Array, table: Any, holders: jax.Array) -> jax.Array:
    """The cosines with the holders, picked from those with every entity. A flat gather is the fastest on a CPU."""
    rows = tables.row_count(table)
    every = tables.take(table, jnp.arange(rows)) if tables.is_patched(table) else table
    cosines = jnp.einsum("qd,ed->qe", anchors, every, precision="highest")
    cells = holders.clip(0, rows - 1).reshape(len(holders), -1) + jnp.arange(len(holders))[:, None] * rows
    return jnp.take(cosines.ravel(), cells.ravel(), mode="clip").reshape(holders.shape)


def _products(
    scorer: Scorer, whole: Rows, relations: Any, with_holders: bool, query: Compared
) -> tuple[dict, dict, dict]:
    """For one query: measures, and by space the `[peers, candidates]` cosines with its answers and with the holders."""
    anchor, candidate = query.anchors, tables.take(whole, query.candidates)
    for_head, relation = jnp.divmod(query.roles, scorer.relation_count(relations))

    def score(given: Views, other: Views, for_head: jax.Array) -> jax.Array:
        return scorer.score(given, scorer.relation(relations, relation, for_head), other, for_head)

    def cosines(vectors: list[jax.Array], rows: jax.Array) -> jax.Array:
        return jnp.einsum("vd,cd->vc", jnp.vstack(vectors), rows, precision="highest")

    measures = {("vectors", "score"): score(anchor.views, candidate.views, for_head > 0)}
    to_answers, to_holders = {}, {}
    if FUSED in whole.spaces:
        measures["vectors", "reversed"] = score(candidate.views, anchor.views, for_head == 0)
    if whole.content is not None:
        content = [{FUSED: end.content} for end in (anchor, candidate)]
        structure = [{FUSED: end.views[FUSED] - end.content} for end in (anchor, candidate)]
        measures["vectors", "content alone"] = score(content[0], content[1], for_head > 0)
        measures["vectors", "structure alone"] = score(structure[0], structure[1], for_head > 0)
    for name, rows in candidate.spaces.items():
        ends = [anchor.spaces[name], *([anchor.neighbour_means[name]] if name in anchor.neighbour_means else [])]
        products = cosines([*ends, query.answers[name]], rows)
        measures[name, "direct"], to_answers[name] = products[0], products[len(ends) :]
        if name in anchor.neighbour_means:
            measures[name, "neighbour mean to candidate"] = products[1]
            products = cosines(ends, candidate.neighbour_means[name])
            measures[name, "anchor to neighbour mean"], measures[name, "neighbour mean"] = products
        if with_holders:
            to_holders[name] = jnp.sum(tables.take(whole.spaces[name], query.holders) * anchor.spaces[name], -1)
    return measures, to_answers, to_holders
