"""`score_fn` and `score_all`, and the parameters that they read."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from mkge_jax import hardware
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.errors import UserError, require
from mkge_jax.hardware import Effort
from mkge_jax.rules.evidence import Evidence, Tables

Side = Literal["head", "tail"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Params:
    """A pytree whose leaves are float tables, all already encoded.

    Attributes:
        views: `[entities, dim]` for each view that the score uses.
        relations: the interaction's arrays, with a row for each relation (two, if reciprocal).
        evidence: the one-step rules and their links, if the model has them.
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

    def rows(self, ids: Any) -> Views:
        return {name: table[ids] for name, table in self.views.items()}

    def apart(self) -> tuple["Params", Tables | None]:
        """The vectors alone, and the rules as arrays: the form in which a compiled function takes them."""
        return dataclasses.replace(self, evidence=None), self.evidence.tables if self.evidence else None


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
    require(params, Params, "params", "model.params")
    triples = _ids(triples, "triples")
    if triples.shape[-1:] != (3,):
        raise UserError(f"triples must be integers of shape [..., 3], not of shape {list(triples.shape)}.")
    if side not in (None, "head", "tail"):
        raise UserError(f'side must be "head", "tail" or None, not {side!r}.')
    return _on_any_mesh(functools.partial(_score, side=side), params, triples, kept_axes=triples.ndim - 1)


def score_all(
    params: Params, anchors: jax.typing.ArrayLike, relations: jax.typing.ArrayLike, side: Side = "tail"
) -> jax.Array:
    """`score_fn` of every entity as the answer to each query, at the cost of a matrix product. It is pure too.

    Args:
        anchors: `int32[...]`, the given ends: heads if `side` is "tail", and tails if it is "head".
        relations: `int32[...]`, or anything that broadcasts with `anchors`.

    Returns:
        `float32[..., entities]`, NaN for a query with an id out of range.
    """
    require(params, Params, "params", "model.params")
    anchors, relations = _ids(anchors, "anchors"), _ids(relations, "relations")
    if side not in ("head", "tail"):
        raise UserError(f'side must be "head" or "tail", not {side!r}.')
    try:
        jnp.broadcast_shapes(anchors.shape, relations.shape)
    except ValueError:
        raise UserError(
            f"anchors {list(anchors.shape)} and relations {list(relations.shape)} differ in shape."
        ) from None
    score = functools.partial(_score_all, for_head=side == "head")
    return _on_any_mesh(score, params, anchors, relations, kept_axes=anchors.ndim)


def _ids(given: Any, name: str) -> jax.Array:
    try:
        ids = jnp.asarray(given)
    except (TypeError, ValueError):
        raise UserError(f"{name} must be integers. `model.ids` turns labels into them.") from None
    if not jnp.issubdtype(ids.dtype, jnp.integer):
        raise UserError(f"{name} must be integers, not {ids.dtype}.")
    return ids


def _on_any_mesh(function: Callable[..., jax.Array], params: Params, *ids: jax.Array, kept_axes: int) -> jax.Array:
    """Under Explicit axes a gather must be told how to lay out its result. This lets the compiler choose.

    The result is laid out like the first `kept_axes` axes of the first ids.
    """
    arguments = (*params.apart(), *ids)
    meshes = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves((ids, params))] + [jax.sharding.get_abstract_mesh()]
    explicit = [mesh for mesh in meshes if mesh.explicit_axes]
    if not explicit:
        return function(*arguments)
    spec = jax.sharding.PartitionSpec(*tuple(jax.typeof(ids[0]).sharding.spec)[:kept_axes])
    layout = jax.sharding.NamedSharding(explicit[0], spec)
    return jax.sharding.auto_axes(function, axes=explicit[0].explicit_axes, out_sharding=layout)(*arguments)


def _directions(scorer: Scorer, side: Side | None) -> list[bool]:
    """The values of `for_head` whose scores are averaged."""
    if not scorer.reciprocal:
        return [False]
    return [side == "head"] if side else [False, True]


@functools.partial(jax.jit, static_argnames="side")
def _score(params: Params, rules: Tables | None, triples: jax.Array, side: Side | None) -> jax.Array:
    triples = triples.astype(jnp.int32)
    limits = jnp.array([params.entity_count, params.relation_count, params.entity_count])
    is_valid = ((triples >= 0) & (triples < limits)).all(-1)
    triples = jnp.where(is_valid[..., None], triples, 0)
    ends = params.rows(triples[..., 0]), params.rows(triples[..., 2])
    return jnp.where(is_valid, _of_ends(params, rules, ends, triples, side), jnp.nan)


@functools.partial(jax.jit, static_argnames="side")
def _of_ends(
    params: Params, rules: Tables | None, ends: tuple[Views, Views], triples: jax.Array, side: Side | None
) -> jax.Array:
    scorer, (head, relation, tail), scores = params.scorer, jnp.unstack(triples, axis=-1), []
    for for_head in _directions(scorer, side):
        anchor, answer = (tail, head) if for_head else (head, tail)
        parameters = scorer.relation(params.relations, relation, for_head)
        score = scorer.score(ends[for_head], parameters, ends[not for_head], for_head)
        if rules:
            score += rules.between(anchor, relation + for_head * params.relation_count, answer)
        scores.append(score)
    return sum(scores[1:], scores[0]) / len(scores)


@functools.partial(jax.jit, static_argnames="for_head")
def _score_all(
    params: Params, rules: Tables | None, anchors: jax.Array, relations: jax.Array, for_head: bool
) -> jax.Array:
    shape = jnp.broadcast_shapes(anchors.shape, relations.shape)
    anchors, relations = (jnp.broadcast_to(ids, shape).ravel().astype(jnp.int32) for ids in (anchors, relations))
    is_valid = (anchors >= 0) & (anchors < params.entity_count) & (relations >= 0) & (relations < params.relation_count)
    anchors, relations = anchors * is_valid, relations * is_valid
    relation = params.scorer.relation(params.relations, relations, for_head)
    scores = params.scorer.against_all(params.rows(anchors), relation, for_head, params.views)
    if rules:
        scores += rules.for_all(anchors, relations + for_head * params.relation_count)
    return jnp.where(is_valid[:, None], scores, jnp.nan).reshape(*shape, params.entity_count)


def scores_on_host(params: Params, triples: Any) -> jax.Array:
    """`score_fn` for valid `[n, 3]` triples. Tables on the host stay there."""
    vectors, rules = params.apart()
    ends = params.rows(triples[:, 0]), params.rows(triples[:, 2])
    return _of_ends(dataclasses.replace(vectors, views={}), rules, ends, triples, side=None)


def relation_scores(params: Params, head: Any, tail: Any) -> jax.Array:
    """`[pairs, relations]`: `score_fn` of each pair under every relation. Tables on the host stay there."""
    vectors, rules = params.apart()
    ends = params.rows(head), params.rows(tail)
    program = hardware.compiled(_relation_scores, Effort.MODEST)
    return program(dataclasses.replace(vectors, views={}), rules, ends, (head, tail))


def _relation_scores(
    params: Params, rules: Tables | None, ends: tuple[Views, Views], ids: tuple[jax.Array, jax.Array]
) -> jax.Array:
    scores, relations = [], jnp.arange(params.relation_count)
    for for_head in _directions(params.scorer, None):
        anchor, answer = (1, 0) if for_head else (0, 1)
        score = params.scorer.over_relations(ends[anchor], params.relations, ends[answer], for_head)
        if rules:
            score += rules.between(ids[anchor][:, None], relations + for_head * len(relations), ids[answer][:, None])
        scores.append(score)
    return jnp.stack(scores).mean(0)
