"""What training reads (`Data`) and what it changes (`State`), and where each part lives on the mesh."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding

from mkge_jax import sharding
from mkge_jax.config import Config
from mkge_jax.embedding import similarity
from mkge_jax.embedding.interactions import INTERACTIONS
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import text_cnn
from mkge_jax.modalities.projection import Projection
from mkge_jax.training import sampling

TABLES = ("structure", "words")
"""The parameters that are split by row and updated by row. `relation`, `text` and `image` are whole."""


class Data(NamedTuple):
    """Training triples and the inputs of their entities, which are numbered without gaps.

    Entities that occur in no training triple are not here, so they cannot influence training.
    """

    seed: Any
    triples: Any
    forbidden: sampling.Forbidden | None
    head_chance: Any
    inputs: dict[str, Inputs]
    log_draws: Any


DATA_SPECS = Data(sharding.WHOLE, sharding.WHOLE, sharding.WHOLE, sharding.WHOLE, sharding.ROWS, sharding.ROWS)  # type: ignore[arg-type]


class State(NamedTuple):
    params: dict[str, Any]
    moments: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything that training depends on, on the host.

    Attributes:
        words: rows of the Text-CNN's word table, or 0 without one.
        start: values to start from, shaped like the parameters, with NaN where there are none.
    """

    config: Config
    plan: sampling.Plan
    data: Data
    words: int
    start: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        config: Config,
        train: np.ndarray,
        relations: int,
        inputs: Mapping[str, Inputs],
        words: int = 0,
        start: Mapping[str, Any] | None = None,
    ) -> "Problem":
        """`train` and `inputs` number only the entities that have a training triple."""
        degree = np.bincount(train[:, ::2].ravel())
        plan = sampling.Plan.of(config, len(train), len(degree), relations)
        draws = 2 * plan.in_batch * degree / degree.sum() + plan.drawn / plan.entities
        by_margin = config.loss != "softmax"
        data = Data(
            np.array(config.seed, np.int32),
            train.astype(np.int32),
            sampling.forbidden(train) if by_margin else None,
            sampling.head_chance(config, train, relations) if by_margin else None,
            dict(inputs),
            np.log(draws, dtype=np.float32),
        )
        return cls(config, plan, data, words, start or {})

    def place(self, mesh: Mesh) -> Data:
        return Data(*(sharding.place(part, mesh, spec) for part, spec in zip(self.data, DATA_SPECS, strict=True)))  # type: ignore[arg-type]


def optimizer(config: Config, name: str) -> optax.GradientTransformation:
    """The optimiser of one entry of the parameters."""
    if name not in ("structure", "relation") and config.encoder_learning_rate:
        return optax.adam(config.encoder_learning_rate)
    if config.optimizer == "adagrad":
        return optax.adagrad(config.learning_rate, initial_accumulator_value=0.0, eps=1e-10)
    return {"sgd": optax.sgd, "adam": optax.adam}[config.optimizer](config.learning_rate)


def specs(state: State) -> State:
    """The partition spec of every leaf."""

    def of(name: str, tree: Any) -> Any:
        return jax.tree.map(lambda x: sharding.ROWS if name in TABLES and x.ndim else sharding.WHOLE, tree)

    return State(*({name: of(name, tree) for name, tree in part.items()} for part in state))


def abstract(problem: Problem, mesh: sharding.AnyMesh) -> State:
    """The state's shapes and shardings, without its numbers."""
    shapes = jax.eval_shape(lambda: _fresh(problem, mesh.size, 0, {}))
    return jax.tree.map(
        lambda x, spec: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, spec)),
        shapes,
        specs(shapes),
    )


def initial(problem: Problem, mesh: Mesh) -> State:
    """Each device makes only its own rows. The values do not depend on the number of devices."""
    start = {
        name: sharding.place(tree, mesh, sharding.ROWS if name in TABLES else sharding.WHOLE)
        for name, tree in problem.start.items()
    }
    for name, inputs in problem.data.inputs.items():
        if not (name == "text" and problem.words):
            start[f"{name} constants"] = sharding.place(_standardisation(problem.config, inputs), mesh)
    shardings = jax.tree.map(lambda x: x.sharding, abstract(problem, mesh))
    return jax.jit(functools.partial(_fresh, problem, mesh.size), out_shardings=shardings)(problem.config.seed, start)


def _standardisation(config: Config, inputs: Inputs) -> dict[str, np.ndarray]:
    """Brings features to a variance of 1. The paper's M is linear, so without an MLP they are not centred."""
    rows = np.flatnonzero(inputs.present)
    sample = inputs.values[rows[:: -(-len(rows) // 100_000)]].astype(np.float64)
    centre = sample.mean(0) * (config.hidden > 0 and len(sample) > 1)
    spread = np.sqrt(np.mean((sample - centre) ** 2))
    return {"centre": centre.astype(np.float32), "scale": np.array(1 / spread if spread > 1e-12 else 1, np.float32)}


def _fresh(problem: Problem, devices: int, seed: Any, start: Mapping[str, Any]) -> State:
    config = problem.config
    keys = dict(
        zip(
            ("structure", "relation", "words", "text", "image"),
            jax.random.split(jax.random.key(seed), 5),
            strict=True,
        )
    )
    interaction = INTERACTIONS[config.interaction]

    def table(name: str, rows: int, width: int, scale: float) -> jax.Array:
        padded = sharding.round_up(rows, devices)
        return scale * jax.random.normal(keys[name], (padded, width)) * (jnp.arange(padded) < rows)[:, None]

    params: dict[str, Any] = {
        "relation": interaction.init(keys["relation"], problem.plan.relations * (1 + config.reciprocal), config.dim)
    }
    if "structure" in config.modalities:
        small = interaction.kinds[0] == "dot" and config.loss == "softmax"
        params["structure"] = table("structure", problem.plan.entities, config.dim, 1e-3 if small else config.dim**-0.5)
    for name, inputs in problem.data.inputs.items():
        if name == "text" and problem.words:
            width = problem.start["words"].shape[1] if "words" in problem.start else config.word_dim
            params["words"] = table("words", problem.words, width, 0.02)
            example = text_cnn.pack(jnp.ones((1, 1), jnp.int32), 1)
            params[name] = text_cnn.TextCNN(config.dim, config.windows).init(
                keys[name], jnp.zeros((1, width)), example
            )["params"]
        else:
            fresh = Projection(config.dim, config.hidden).init(keys[name], jnp.zeros(inputs.values.shape[1:]))["params"]
            params[name] = {**fresh, **start.get(f"{name} constants", {})}
    for name in params.keys() & start.keys() & set(TABLES):
        params[name] = jnp.where(jnp.isnan(start[name]), params[name], start[name])
    for name, given in start.get("relation", {}).items():
        if name in params["relation"]:
            params["relation"][name] = jnp.where(jnp.isnan(given), params["relation"][name], given)
    if config.unit_ball and "structure" in params:
        params["structure"] = similarity.into_ball(params["structure"])
    return State(params, {name: optimizer(config, name).init(tree) for name, tree in params.items()})
