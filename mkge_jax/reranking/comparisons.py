"""What is measured on the vectors of a query and its candidates, and so on the devices.

Each device compares the candidates whose rows it holds. No row of a table moves.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import sharding
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.graph import aligned, triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.retrieval import scan, tables
from mkge_jax.retrieval.tables import Blocks

_QUERIES_IN_CACHE = 4
"""On a CPU, the candidates' rows are fetched for so many queries at a time."""
_HOLDERS_IN_CACHE = 512
_ROWS_PER_HOLDER = 4
"""For each place that a holder might take, a matrix product with so many rows is quicker than fetching them."""


class Rows(NamedTuple):
    """Whole tables, or their rows for some entities. `spaces` and `neighbour_means` are by space."""

    views: Views
    content: Any
    spaces: Mapping[str, Any]
    neighbour_means: Mapping[str, Any]


class Holders(NamedTuple):
    """For each query and candidate, a few anchors that already have the candidate as an answer in this role.

    Most candidates have few or none, so they stand end to end, and padding follows.

    Attributes:
        entity: each holder, or −1 for the query's own anchor; `query` likewise.
        bounds: `[queries · candidates + 1]`: where each candidate's holders begin.
    """

    entity: Any
    query: Any
    bounds: Any

    @classmethod
    def of(cls, shortlist: Shortlist, facts: Facts, most: int, size: int) -> "Holders":
        """For a batch that is padded to this size."""
        (anchors, roles), places = shortlist.queries, shortlist.candidates.shape[1]
        cell, _, holder = facts.answers(shortlist.candidates, facts.opposite(roles)[:, None]).spread(most)
        query = cell // places
        entity, query = np.where(holder == anchors[query], -1, holder), query.astype(np.int32)
        entity, query = (sharding.pad_rows(array, size * places * most) for array in (entity, query))
        return cls(entity, query, triples.bounds(cell, size * places).astype(np.int32))


class Compared(NamedTuple):
    """Queries as the devices get them.

    Attributes:
        answers: by space, `[queries, peers, width]`: a few of the anchor's known answers, and zeros for padding.
    """

    anchors: Rows
    roles: Any
    answers: Mapping[str, Any]
    candidates: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Named:
    """Measures in one array, `[names, queries, candidates]`, since each array that is fetched costs time."""

    names: tuple[tuple[str, str], ...] = dataclasses.field(metadata={"static": True})
    values: jax.Array


def compare(index: Index, shortlist: Shortlist) -> dict[tuple[str, str], np.ndarray]:
    """`[queries, places]` measures by (group, name). The group is `vectors` or a space."""
    count, blocks, most = len(shortlist.candidates), index.blocks, index.settings.peers
    size = blocks.size_for(count)
    anchors, roles, candidates = (scan.padded(ids, size) for ids in (*shortlist.queries, shortlist.candidates))
    of_anchors = Rows(index.tables.views, index.tables.content, index.tables.directions, index.neighbour_means)
    of_candidates = of_anchors._replace(spaces={name: index.candidate_table(name) for name in of_anchors.spaces})
    query, place, answer = index.facts.answers(*shortlist.queries).spread(most)
    answers = {name: aligned.zeros((size, most, table.width)) for name, table in of_candidates.spaces.items()}
    for name, table in of_candidates.spaces.items():
        answers[name][query, place] = table[answer]
    batch = Compared(jax.tree.map(lambda table: table[anchors], of_anchors), roles, answers, candidates)
    placed = jax.tree.map(lambda table: table.on_devices, of_candidates)
    arguments = placed, index.relations, batch, Holders.of(shortlist, index.facts, most, size)
    measured = blocks.launched(program(index.params.scorer, blocks, index.settings.vote_sharpness), *arguments)
    return dict(zip(measured.names, np.asarray(measured.values)[:, :count], strict=True))


def program(scorer: Scorer, blocks: Blocks, sharpness: float) -> Any:
    """From (the candidates' tables as `Rows`, the relation table, `Compared`, `Holders`) to the measures."""
    is_cpu = sharding.platform(blocks.mesh) == "cpu"
    return tables.on_each_device(_compare, blocks.mesh, blocks.effort, scorer, is_cpu, sharpness)


def _compare(
    scorer: Scorer, is_cpu: bool, sharpness: float, whole: Rows, relations: Any, batch: Compared, holders: Holders
) -> _Named:
    rows, (count, places) = tables.row_count(whole.views), batch.candidates.shape
    candidates = sharding.own_index(batch.candidates, rows)
    of_query = functools.partial(_products, scorer, whole, relations)
    together = min(_QUERIES_IN_CACHE, count) if is_cpu else count
    measures, to_answers = jax.lax.map(of_query, batch._replace(candidates=candidates), batch_size=together)
    to_holders = _to_holders(batch.anchors.spaces, whole.spaces, holders, rows, is_cpu)
    first, last = (bounds.reshape(count, 1, places) for bounds in (holders.bounds[:-1], holders.bounds[1:]))
    peer_places = first + jnp.arange(len(holders.entity) // (count * places))[:, None]

    def held(values: jax.Array, ids: jax.Array) -> jax.Array:
        return sharding.total(jnp.where((ids >= 0) & (ids < rows), values, 0))

    measures = {name: held(values, candidates) for name, values in measures.items()}
    for name in whole.spaces:
        # `[queries, peers, candidates]`. A cosine of exactly 0 is that of padding, or of an entity without a vector.
        cosines = {
            "holders": jnp.where(peer_places < last, to_holders[name].at[peer_places].get(**sharding.READ), 0),
            "answers": held(to_answers[name], candidates[:, None]),
        }
        for peer, values in cosines.items():
            number = jnp.sum(values != 0, 1, dtype=jnp.float32)
            measures[name, f"{peer} max"] = jnp.where(number > 0, jnp.max(values, 1, where=values != 0, initial=-1), 0)
            measures[name, f"{peer} mean"] = values.sum(1) / jnp.maximum(number, 1)
        votes = jnp.exp(sharpness * (cosines["holders"] - 0.5))
        measures[name, "holders vote"] = jnp.log1p(10 * jnp.sum(votes, 1, where=cosines["holders"] != 0))
    return _Named(tuple(measures), jnp.stack([*measures.values()]))


def _to_holders(anchors: Views, spaces: Mapping[str, Any], holders: Holders, rows: int, is_cpu: bool) -> Views:
    """By space, each holder's cosine with its query's anchor. Only those that are no padding are worked out."""
    room, row = len(holders.entity), sharding.own_index(holders.entity, rows)
    size = min(room, _HOLDERS_IN_CACHE) if is_cpu else room  # The last part may overlap the one before.

    def of_space(anchors: jax.Array, table: Any) -> Callable[[jax.Array, jax.Array], jax.Array]:
        if len(anchors) * rows > _ROWS_PER_HOLDER * room:
            return lambda query, row: jnp.sum(tables.take(table, row) * anchors.at[query].get(**sharding.READ), -1)
        every = tables.take(table, jnp.arange(rows)) if tables.is_patched(table) else table
        cosines = jnp.einsum("qd,ed->qe", anchors, every, precision="highest").ravel()
        return lambda query, row: cosines.at[query * rows + row].get(**sharding.READ)

    def with_part(number: jax.Array, found: Views) -> Views:
        query, own = (jax.lax.dynamic_slice_in_dim(array, number * size, size) for array in (holders.query, row))
        parts = {name: jnp.where((own >= 0) & (own < rows), how(query, own), 0) for name, how in by_space.items()}
        return jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice(old, new, [number * size]), found, parts)

    by_space = {name: of_space(anchors[name], table) for name, table in spaces.items()}
    zeros = {name: jnp.zeros(room, jnp.float32) for name in spaces}
    return sharding.total(jax.lax.fori_loop(0, -(-holders.bounds[-1] // size), with_part, zeros))


def _products(scorer: Scorer, whole: Rows, relations: Any, query: Compared) -> tuple[dict, dict]:
    """For one query: measures, and by space the `[peers, candidates]` cosines with its answers."""
    anchor, candidate = query.anchors, tables.take(whole, query.candidates)
    for_head, relation = jnp.divmod(query.roles, scorer.relation_count(relations))

    def score(given: Views, other: Views, for_head: jax.Array) -> jax.Array:
        return scorer.score(given, scorer.relation(relations, relation, for_head), other, for_head)

    def cosines(vectors: list[jax.Array], rows: jax.Array) -> jax.Array:
        return jnp.einsum("vd,cd->vc", jnp.vstack(vectors), rows, precision="highest")

    measures = {("vectors", "score"): score(anchor.views, candidate.views, for_head > 0)}
    to_answers = {}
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
    return measures, to_answers
