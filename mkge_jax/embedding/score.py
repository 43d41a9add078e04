"""`score_fn`, and the parameters that it reads."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from mkge_jax.embedding.scorer import Scorer
from mkge_jax.rules.evidence import Evidence

Side = Literal["head", "tail"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Params:
    """A pytree whose leaves are float tables, all already encoded.

    Attributes:
        views: `[entities, dim]` for each view that the score uses.
        relations: the interaction's arrays, with a row for each relation (two, if reciprocal).
    """

    views: dict[str, Any]
    relations: dict[str, Any]
    scorer: Scorer = dataclasses.field(metadata={"static": True})
    evidence: Evidence | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def entity_count(self) -> int:
        return len(next(iter(self.views.values())))

    @property
    def relation_count(self) -> int:
        return self.scorer.relation_count(self.relations)

    def sides(self, side: Side | None) -> list[bool]:
        """The directions whose mean is the score, as values of `for_head`."""
        if not self.scorer.reciprocal:
            return [False]
        return [side == "head"] if side else [False, True]

    def bonus(self, head: jax.Array, relation: jax.Array, tail: jax.Array, side: Side | None) -> jax.Array | float:
        if not self.evidence:
            return 0.0
        bonuses = [
            self.evidence.between(*((tail, relation, head) if h else (head, relation, tail)), h)
            for h in self.sides(side)
        ]
        return sum(bonuses) / len(bonuses)


def score_fn(params: Params, triples: jax.typing.ArrayLike, side: Side | None = None) -> jax.Array:
    """How plausible each triple is: higher is more so. For the paper's model this is −f (equation 6).

    It is pure, and works under `jit`, `vmap`, `grad`, `scan` and a caller's Auto or Explicit mesh.

    Args:
        params: `model.params`.
        triples: `int32[..., 3]` as (head, relation, tail), from `model.ids`.
        side: "head" or "tail" for the score that ranks that end; static under `jit`. The two differ only
            with reciprocal relations, and the default is their mean.

    Returns:
        `float32[...]`, NaN where an id is out of range.
    """
    triples = jnp.asarray(triples)
    if triples.shape[-1:] != (3,) or not jnp.issubdtype(triples.dtype, jnp.integer):
        raise ValueError(f"triples must be integers of shape [..., 3], not {triples.dtype}{list(triples.shape)}.")
    if side not in (None, "head", "tail"):
        raise ValueError(f'side must be "head", "tail" or None, not {side!r}.')
    score = functools.partial(_score, side=side)
    meshes = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves((triples, params))]
    if any(mesh.explicit_axes for mesh in [jax.sharding.get_abstract_mesh(), *meshes]):
        # Under Explicit axes a gather must be told how to lay out its result. Let the compiler choose.
        mesh = next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())
        layout = jax.sharding.NamedSharding(
            mesh, PartitionSpec(*tuple(jax.typeof(triples).sharding.spec)[: triples.ndim - 1])
        )
        return jax.sharding.auto_axes(score, axes=mesh.explicit_axes, out_sharding=layout)(params, triples)
    return score(params, triples)


@functools.partial(jax.jit, static_argnames="side")
def _score(params: Params, triples: jax.Array, side: Side | None) -> jax.Array:
    scorer, triples = params.scorer, triples.astype(jnp.int32)
    limits = jnp.array([params.entity_count, params.relation_count, params.entity_count])
    valid = ((triples >= 0) & (triples < limits)).all(-1)
    head, relation, tail = jnp.unstack(jnp.where(valid[..., None], triples, 0), axis=-1)
    ends = [{name: table[ids] for name, table in params.views.items()} for ids in (head, tail)]
    scores = [
        scorer.score(ends[h], scorer.relation(params.relations, relation, h), ends[not h], h)
        for h in params.sides(side)
    ]
    return jnp.where(valid, sum(scores) / len(scores) + params.bonus(head, relation, tail, side), jnp.nan)


def relation_scores(params: Params, head: Any, tail: Any) -> jax.Array:
    """`[pairs, relations]`: `score_fn` of each pair under every relation. Tables on the host stay there."""
    ends = [{name: table[ids] for name, table in params.views.items()} for ids in (head, tail)]
    return _relation_scores(dataclasses.replace(params, views={}), ends, head, tail)


@jax.jit
def _relation_scores(params: Params, ends: list[dict[str, jax.Array]], head: jax.Array, tail: jax.Array) -> jax.Array:
    scores = [params.scorer.over_relations(ends[h], params.relations, ends[not h], h) for h in params.sides(None)]
    return jnp.stack(scores).mean(0) + params.bonus(
        head[:, None], jnp.arange(params.relation_count), tail[:, None], None
    )
