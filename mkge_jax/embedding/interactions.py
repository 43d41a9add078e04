"""How a relation turns one end of a triple into a query for the other.

Training, ranking, prediction and `score_fn` all use these definitions:

    score(h, r, t) = similarity(to_tail(project(h, r), r), project(t, r))
                   = similarity(to_head(project(t, r), r), project(h, r))
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from mkge_jax.embedding import similarity

Relation = dict[str, jax.Array]
"""The parameters of one relation, or of many along leading axes."""
_Map = Callable[[jax.Array, Relation], jax.Array]


@dataclasses.dataclass(frozen=True)
class Interaction:
    """
    Attributes:
        init: parameters from (key, number of relations, dim).
        kinds: the similarity under `--norm=1` and under `--norm=2`.
        project: moves an entity into the relation's own space, where it has one.
    """

    init: Callable[[jax.Array, int, int], Relation]
    to_tail: _Map
    to_head: _Map
    kinds: tuple[str, str] = ("l1", "l2")
    project: _Map | None = None
    is_complex: bool = False


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-12)


def _vectors(key: jax.Array, count: int, dim: int) -> Relation:
    return {"vector": _unit(jax.random.normal(key, (count, dim)))}


def _hyperplanes(key: jax.Array, count: int, dim: int) -> Relation:
    return _vectors(key, count, dim) | {"normal": _vectors(jax.random.fold_in(key, 1), count, dim)["vector"]}


def _matrices(key: jax.Array, count: int, dim: int) -> Relation:
    return _vectors(key, count, dim) | {"matrix": jnp.tile(jnp.eye(dim), (count, 1, 1))}


def _phases(key: jax.Array, count: int, dim: int) -> Relation:
    return {"phase": jax.random.uniform(key, (count, dim // 2), minval=-jnp.pi, maxval=jnp.pi)}


def _add(x: jax.Array, r: Relation) -> jax.Array:
    return x + r["vector"]


def _subtract(x: jax.Array, r: Relation) -> jax.Array:
    return x - r["vector"]


def _scale(x: jax.Array, r: Relation) -> jax.Array:
    return x * r["vector"]


def _onto_hyperplane(x: jax.Array, r: Relation) -> jax.Array:
    normal = _unit(r["normal"])
    return x - jnp.sum(x * normal, -1, keepdims=True) * normal


def _by_matrix(x: jax.Array, r: Relation) -> jax.Array:
    return similarity.into_ball(jnp.einsum("...i,...ij->...j", x, r["matrix"], precision="highest"))


def _multiply(sign: int) -> _Map:
    """The complex product with the relation (+1) or with its conjugate (-1)."""

    def product(x: jax.Array, r: Relation) -> jax.Array:
        a, b = jnp.split(x, 2, -1)
        c, d = (jnp.cos(r["phase"]), jnp.sin(r["phase"])) if "phase" in r else jnp.split(r["vector"], 2, -1)
        return jnp.concatenate([a * c - sign * b * d, b * c + sign * a * d], -1)

    return product


INTERACTIONS = {
    # −‖h + r − t‖ (Bordes et al. 2013)
    "transe": Interaction(_vectors, _add, _subtract),
    # The same, on the relation's hyperplane (Wang et al. 2014)
    "transh": Interaction(_hyperplanes, _add, _subtract, project=_onto_hyperplane),
    # The same, after the relation's matrix, within the unit ball (Lin et al. 2015)
    "transr": Interaction(_matrices, _add, _subtract, project=_by_matrix),
    # Σ h r t (Yang et al. 2015)
    "distmult": Interaction(_vectors, _scale, _scale, ("dot", "dot")),
    # Re Σ h r t̄ (Trouillon et al. 2016)
    "complex": Interaction(_vectors, _multiply(1), _multiply(-1), ("dot", "dot"), is_complex=True),
    # −‖h ∘ r − t‖ with every |rᵢ| = 1 (Sun et al. 2019)
    "rotate": Interaction(_phases, _multiply(1), _multiply(-1), ("modulus", "l2"), is_complex=True),
}
