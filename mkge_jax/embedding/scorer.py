"""Equations 6 to 12: a triple's score is a weighted sum of terms, each pairing two views."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mkge_jax.embedding import interactions, similarity
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.interactions import Interaction, Relation
from mkge_jax.settings import STRUCTURE, ScoreSettings

Views = Mapping[str, jax.Array]
"""Vectors `[..., dim]` by the name of their view."""


class Term(NamedTuple):
    head: str
    tail: str
    weight: float


FUSED_TERM = Term(FUSED, FUSED, 1.0)


def terms(settings: ScoreSettings) -> tuple[Term, ...]:
    """f = e(s,s) + μ·[e(s,d) + e(d,s) + e(d,d)] + η·[e(s,i) + e(i,s) + e(i,i)], or one term of fused views."""
    if settings.fusion == "sum":
        return (FUSED_TERM,)
    names, result = settings.modality_names, []
    for name in names:
        weight = settings.term_weight(name)
        if name != STRUCTURE and STRUCTURE in names:
            result += [Term(STRUCTURE, name, weight), Term(name, STRUCTURE, weight)]
        result.append(Term(name, name, weight))
    return tuple(result)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """The form of a score, without its numbers.

    The anchor is the end of a triple that a query gives, and `for_head` says that the head is asked for.
    Every term has its mirror image, so an anchor can take each term's first view whichever end it is.
    With `reciprocal`, the second half of the relation table answers head queries as if they were tail queries.
    """

    interaction: Interaction
    norm: int
    terms: tuple[Term, ...]
    reciprocal: bool

    @classmethod
    def of(cls, settings: ScoreSettings) -> "Scorer":
        interaction = interactions.choose(settings.interaction, settings.dim, settings.reciprocal)
        return cls(interaction, settings.norm, terms(settings), settings.reciprocal)

    @property
    def kind(self) -> str:
        return self.interaction.kind(self.norm)

    @property
    def views(self) -> list[str]:
        return sorted({term.head for term in self.terms})

    @property
    def is_matrix_product(self) -> bool:
        """Whether one matrix product scores queries of any relations against shared candidates."""
        return self.kind in ("dot", "l2") and not self.interaction.project

    @property
    def directions(self) -> int:
        """The rows that each relation has in the relation table."""
        return 2 if self.reciprocal else 1

    def relation_count(self, table: Mapping[str, jax.Array]) -> int:
        return len(next(iter(table.values()))) // self.directions

    def relation(self, table: Relation, ids: jax.Array, for_head: jax.Array | bool) -> Relation:
        rows = ids + for_head * self.relation_count(table) if self.reciprocal else ids
        return {name: jnp.take(array, rows, axis=0, mode="clip") for name, array in table.items()}

    def project(self, x: jax.Array, relation: Relation) -> jax.Array:
        return self.interaction.project(x, relation) if self.interaction.project else x

    def query(self, anchor: jax.Array, relation: Relation, for_head: jax.Array | bool) -> jax.Array:
        """Where the other end should be."""
        projected = self.project(anchor, relation)
        tail = self.interaction.to_tail(projected, relation)
        if self.reciprocal or for_head is False or self.interaction.to_head is None:
            return tail
        return jnp.where(jnp.expand_dims(for_head, -1), self.interaction.to_head(projected, relation), tail)

    def queries(self, anchor: Views, relation: Relation, for_head: jax.Array | bool) -> Views:
        return {view: self.query(anchor[view], relation, for_head) for view in self.views}

    def by_term(self, anchor: Views, relation: Relation, other: Views, for_head: jax.Array | bool) -> list[jax.Array]:
        """−e(a, b) for each term, unweighted."""
        queries = self.queries(anchor, relation, for_head)
        others = {view: self.project(other[view], relation) for view in self.views}
        return [similarity.paired(self.kind, queries[term.head], others[term.tail]) for term in self.terms]

    def weigh(self, values: list[jax.Array]) -> jax.Array:
        weighted = [term.weight * value for term, value in zip(self.terms, values, strict=True)]
        return sum(weighted[1:], weighted[0])

    def score(self, anchor: Views, relation: Relation, other: Views, for_head: jax.Array | bool) -> jax.Array:
        """−f."""
        return self.weigh(self.by_term(anchor, relation, other, for_head))

    def candidates(self, columns: Views, relation: Relation) -> Views:
        """Projects `[d, candidates]` tables. Where that does anything, the queries must share one relation."""
        shared = jax.tree.map(lambda array: array[0], relation)
        return {view: self.project(x.T, shared).T for view, x in columns.items()}

    def against(self, queries: Views, candidates: Views) -> jax.Array:
        """`[queries, candidates]` scores, from the results of `queries` and `candidates`."""
        if len(self.terms) == 1:
            ((head, tail, weight),) = self.terms
            return weight * similarity.crossed(self.kind, queries[head], candidates[tail])
        return self.against_stacked(self.stacked(queries), self.stacked(candidates))

    def stacked(self, vectors: Views) -> jax.Array:
        """The views along a new first axis, in the order of `views`."""
        return jnp.stack([vectors[view] for view in self.views])

    def against_stacked(self, queries: jax.Array, candidates: jax.Array) -> jax.Array:
        """`against` for `[views, queries, d]` and `[views, d, candidates]`.

        The terms are added in a loop, so that one of them is compiled and one is in memory at a time.
        """

        def add(total: jax.Array, term: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            head, tail, weight = term
            return total + weight * similarity.crossed(self.kind, queries[head], candidates[tail]), None

        heads = jnp.array([self.views.index(term.head) for term in self.terms])
        tails = jnp.array([self.views.index(term.tail) for term in self.terms])
        weights = jnp.array([term.weight for term in self.terms], queries.dtype)
        # Zeros made from both arguments have the type that a caller's `shard_map` expects of the sum.
        zeros = jnp.zeros_like(queries[0, :, :1] + candidates[0, :1])
        return jax.lax.scan(add, zeros, (heads, tails, weights))[0]

    def against_all(self, anchors: Views, relation: Relation, for_head: jax.Array | bool, tables: Views) -> jax.Array:
        """`[queries, entities]` scores for queries of any relations, against `[entities, d]` tables."""
        columns = {view: tables[view].T for view in self.views}
        queries = self.queries(anchors, relation, for_head)
        if not self.interaction.project:
            return self.against(queries, columns)

        def for_one_query(own: tuple[Views, Relation]) -> jax.Array:
            query, its_relation = jax.tree.map(lambda array: array[None], own)
            return self.against(query, self.candidates(columns, its_relation))[0]

        return jax.lax.map(for_one_query, (queries, relation))

    def over_relations(self, anchor: Views, table: Relation, other: Views, for_head: bool) -> jax.Array:
        """`[pairs, relations]` scores."""
        every = self.relation(table, jnp.arange(self.relation_count(table)), for_head)
        if not self.interaction.is_linear:
            return jax.vmap(lambda relation: self.score(anchor, relation, other, for_head), out_axes=1)(every)
        # The gradient of a score that is linear in the relation is a query for the relation.
        origin = jnp.zeros((len(anchor[self.views[0]]), every["vector"].shape[-1]))
        query = jax.grad(lambda vector: self.score(anchor, {"vector": vector}, other, for_head).sum())(origin)
        return jnp.matmul(query, every["vector"].T, precision="highest")
