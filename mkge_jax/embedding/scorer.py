"""Equations 6 to 12: a triple's score is a weighted sum of terms, each pairing two views."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mkge_jax.config import Config
from mkge_jax.embedding import similarity
from mkge_jax.embedding.interactions import INTERACTIONS, Interaction, Relation

FUSED = "fused"
Views = Mapping[str, jax.Array]


class Term(NamedTuple):
    head: str
    tail: str
    weight: float


def terms(config: Config) -> tuple[Term, ...]:
    """f = e(s,s) + μ·[e(s,d) + e(d,s) + e(d,d)] + η·[e(s,i) + e(i,s) + e(i,i)], or one term of fused views."""
    if config.fusion == "sum":
        return (Term(FUSED, FUSED, 1.0),)
    s, d, i = "structure", "text", "image"
    mu, eta = config.mu, config.eta
    every = [(s, s, 1.0), (s, d, mu), (d, s, mu), (d, d, mu), (s, i, eta), (i, s, eta), (i, i, eta)]
    return tuple(Term(*term) for term in every if set(term[:2]) <= set(config.modalities))


@dataclasses.dataclass(frozen=True)
class Scorer:
    """The form of a score, without its numbers.

    Every term has its mirror image, so an anchor can take each term's first view whichever end it is.
    With `reciprocal`, the second half of the relation table answers head queries as if they were tail queries.
    """

    name: str
    norm: int
    terms: tuple[Term, ...]
    reciprocal: bool

    @classmethod
    def of(cls, config: Config) -> "Scorer":
        return cls(config.interaction, config.norm, terms(config), config.reciprocal)

    @property
    def interaction(self) -> Interaction:
        return INTERACTIONS[self.name]

    @property
    def kind(self) -> str:
        return self.interaction.kinds[self.norm - 1]

    @property
    def views(self) -> list[str]:
        return sorted({term.head for term in self.terms})

    def relation_count(self, table: Mapping[str, jax.Array]) -> int:
        return len(next(iter(table.values()))) // (1 + self.reciprocal)

    def relation(self, table: Relation, ids: jax.Array, for_head: jax.Array | bool) -> Relation:
        rows = ids + for_head * self.relation_count(table) if self.reciprocal else ids
        return {name: jnp.asarray(array).at[rows].get(mode="clip") for name, array in table.items()}

    def project(self, x: jax.Array, relation: Relation) -> jax.Array:
        return self.interaction.project(x, relation) if self.interaction.project else x

    def query(self, anchor: jax.Array, relation: Relation, for_head: jax.Array | bool) -> jax.Array:
        """Where the other end should be."""
        x = self.project(anchor, relation)
        if self.reciprocal or for_head is False:
            return self.interaction.to_tail(x, relation)
        backward = jnp.expand_dims(for_head, -1)
        return jnp.where(backward, self.interaction.to_head(x, relation), self.interaction.to_tail(x, relation))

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

    def against(self, queries: Views, candidates: Views, precision: str | None = "highest") -> jax.Array:
        """`[queries, candidates]` scores, from the results of `queries` and `candidates`."""
        return self.weigh(
            [similarity.crossed(self.kind, queries[t.head], candidates[t.tail], precision) for t in self.terms]
        )

    def over_relations(self, anchor: Views, table: Relation, other: Views, for_head: bool) -> jax.Array:
        """`[pairs, relations]` scores."""
        every = self.relation(table, jnp.arange(self.relation_count(table)), for_head)
        if self.kind != "dot":
            return jax.vmap(lambda r: self.score(anchor, r, other, for_head), out_axes=1)(every)
        # A bilinear score is linear in the relation, so its gradient is a query for the relation.
        origin = jnp.zeros_like(anchor[self.views[0]])
        query = jax.grad(lambda r: self.score(anchor, {"vector": r}, other, for_head).sum())(origin)
        return jnp.matmul(query, every["vector"].T, precision="highest")
