"""How a relation turns one end of a triple into a query for the other.

Training, ranking, prediction and `score_fn` all use these definitions:

    score(h, r, t) = similarity(to_tail(project(h, r), r), project(t, r))
                   = similarity(to_head(project(t, r), r), project(h, r))
"""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.embedding import similarity
from mkge_jax.errors import UserError, require

Relation = dict[str, jax.Array]
"""The parameters of one relation, or of many along leading axes."""
_Map = Callable[[jax.Array, Relation], jax.Array]


@dataclasses.dataclass(frozen=True)
class Interaction:
    """A way to score a triple from its vectors. The functions must broadcast over leading axes.

    Attributes:
        init: from (key, number of relations, dim), a dict of arrays that each have a row for every relation.
            An array named `vector` is the one that `--n3` and `--unit_ball` act on, and the one exported.
        to_tail: from (head `[..., dim]`, relation), where the tail should be.
        to_head: from (tail, relation), where the head should be. Only models without reciprocal relations use it.
        similarity: `dot`, or `distance`, whose norm `--norm` chooses.
        project: moves an entity into the relation's own space, where it has one.
        is_complex: whether a vector is all real parts and then all imaginary parts.
        is_linear: whether the score is linear in `vector` and uses nothing else. Relations are then ranked faster.
        name: stored with a model, and checked when the model is opened again.
    """

    init: Callable[[jax.Array, int, int], Relation]
    to_tail: _Map
    to_head: _Map | None = None
    similarity: str = "dot"
    project: _Map | None = None
    is_complex: bool = False
    is_linear: bool = False
    name: str = "interaction"

    def __post_init__(self) -> None:
        if not (callable(self.init) and callable(self.to_tail)) or self.similarity not in ("dot", "distance"):
            raise UserError('An Interaction needs the functions init and to_tail, and similarity="dot" or "distance".')

    def kind(self, norm: int) -> str:
        """The name of its similarity in `embedding.similarity`."""
        if self.similarity == "dot":
            return "dot"
        if norm == 2:
            return "l2"
        return "modulus" if self.is_complex else "l1"

    def into_ball(self, relation: Relation) -> Relation:
        return {name: similarity.into_ball(array) if name == "vector" else array for name, array in relation.items()}

    def factors(self, relation: Relation) -> list[jax.Array]:
        """The arrays that N3 regularises."""
        return [relation["vector"]] if "vector" in relation else []

    def exported(self, table: Mapping[str, np.ndarray]) -> np.ndarray:
        """One row for each relation: its `vector`, or else its first array."""
        array = table.get("vector", next(iter(table.values())))
        return array.reshape(len(array), -1)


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


def _complex_product(x: jax.Array, real: jax.Array, imaginary: jax.Array) -> jax.Array:
    x_real, x_imaginary = jnp.split(x, 2, -1)
    return jnp.concatenate([x_real * real - x_imaginary * imaginary, x_imaginary * real + x_real * imaginary], -1)


def _multiply(x: jax.Array, r: Relation) -> jax.Array:
    return _complex_product(x, *jnp.split(r["vector"], 2, -1))


def _multiply_by_conjugate(x: jax.Array, r: Relation) -> jax.Array:
    real, imaginary = jnp.split(r["vector"], 2, -1)
    return _complex_product(x, real, -imaginary)


def _rotate(x: jax.Array, r: Relation) -> jax.Array:
    return _complex_product(x, jnp.cos(r["phase"]), jnp.sin(r["phase"]))


def _rotate_back(x: jax.Array, r: Relation) -> jax.Array:
    return _complex_product(x, jnp.cos(r["phase"]), -jnp.sin(r["phase"]))


_BUILT_IN = [
    # −‖h + r − t‖ (Bordes et al. 2013)
    Interaction(_vectors, _add, _subtract, "distance", name="transe"),
    # The same, on the relation's hyperplane (Wang et al. 2014)
    Interaction(_hyperplanes, _add, _subtract, "distance", project=_onto_hyperplane, name="transh"),
    # The same, after the relation's matrix, within the unit ball (Lin et al. 2015)
    Interaction(_matrices, _add, _subtract, "distance", project=_by_matrix, name="transr"),
    # Σ h r t (Yang et al. 2015)
    Interaction(_vectors, _scale, _scale, is_linear=True, name="distmult"),
    # Re Σ h r t̄ (Trouillon et al. 2016)
    Interaction(_vectors, _multiply, _multiply_by_conjugate, is_complex=True, is_linear=True, name="complex"),
    # −‖h ∘ r − t‖ with every |rᵢ| = 1 (Sun et al. 2019)
    Interaction(_phases, _rotate, _rotate_back, "distance", is_complex=True, name="rotate"),
]
INTERACTIONS = {interaction.name: interaction for interaction in _BUILT_IN}


def choose(chosen: str | Interaction, dim: int, reciprocal: bool) -> Interaction:
    """The interaction that a setting names or is, if it suits the other settings."""
    if isinstance(chosen, str):
        if chosen not in INTERACTIONS:
            raise UserError(f"--interaction={chosen} must be one of {', '.join(INTERACTIONS)}.")
        chosen = INTERACTIONS[chosen]
    require(chosen, Interaction, "interaction", "a name or an mkge_jax.Interaction")
    if chosen.is_complex and dim % 2:
        raise UserError(f"--dim={dim} must be even for --interaction={chosen.name}.")
    if chosen.to_head is None and not reciprocal:
        raise UserError(f"Without reciprocal relations, the interaction {chosen.name!r} needs to_head.")
    return chosen
