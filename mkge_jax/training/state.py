"""What training reads (`Data`) and what it changes (`State`), and where each part lives on the mesh."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding

from mkge_jax import hardware, sharding
from mkge_jax.embedding import similarity
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.graph.inputs import Inputs
from mkge_jax.hardware import Effort
from mkge_jax.modalities.protocol import Modality, Weights
from mkge_jax.settings import STRUCTURE, OptimizerSettings, StepSettings
from mkge_jax.training import noise, sampling

RELATION = "relation"
_FEW_VALUES = 2**23
"""Below this, optimising the program that draws the start takes a CPU longer than it saves."""


class Data(NamedTuple):
    """Training triples and the inputs of their entities, which are numbered without gaps.

    Entities that occur in no training triple are not here, so they cannot influence training.
    """

    seed: Any
    triples: Any
    forbidden: Any
    head_chance: Any
    inputs: Any
    log_draws: Any


DATA_SPECS = Data(sharding.WHOLE, sharding.WHOLE, sharding.WHOLE, sharding.WHOLE, sharding.ROWS, sharding.WHOLE)


class State(NamedTuple):
    """The modalities' parameters and, under `RELATION`, the interaction's; and the optimiser's state for each."""

    params: Weights
    moments: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything that training depends on, on the host.

    Attributes:
        start: values to start from, shaped like a part of the parameters, with NaN where there are none.
        fixed_relations: how many relations, from the first, stay as they start.
    """

    settings: StepSettings
    modalities: Sequence[Modality]
    plan: sampling.Plan
    data: Data
    start: Mapping[str, Any]
    fixed_relations: int = 0

    @classmethod
    def of(
        cls,
        settings: StepSettings,
        train: np.ndarray,
        relations: int,
        inputs: Mapping[Modality, Inputs],
        start: Mapping[str, Any] | None = None,
    ) -> "Problem":
        """`inputs` has a row for each entity that takes part, and `train` numbers the entities by those rows."""
        entities = len(next(iter(inputs.values())).present)
        degree = np.bincount(train[:, ::2].ravel(), minlength=entities)
        plan = sampling.Plan.of(settings, len(train), entities, relations)
        draws = 2 * plan.in_batch * degree / degree.sum() + plan.drawn / plan.entities
        by_margin = settings.loss != "softmax"
        data = Data(
            seed=np.array(settings.seed, np.int32),
            triples=train.astype(np.int32),
            forbidden=sampling.forbidden(train) if by_margin else None,
            head_chance=sampling.head_chance(settings, train, relations) if by_margin else None,
            inputs={modality.name: own for modality, own in inputs.items()},
            log_draws=np.log(draws, dtype=np.float32),
        )
        return cls(settings, list(inputs), plan, data, start or {})

    @property
    def tables(self) -> list[str]:
        """The parameters that are split by row and updated by row."""
        return [name for modality in self.modalities for name in modality.tables]

    @functools.cached_property
    def shapes(self) -> Weights:
        """Of the parameters, before any table is padded to fill the devices."""
        return jax.eval_shape(lambda: _random_params(self, 0))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(x.size for x in jax.tree.leaves(self.shapes))

    def place(self, mesh: Mesh) -> Data:
        return Data(*(sharding.place(part, mesh, spec) for part, spec in zip(self.data, DATA_SPECS, strict=True)))


def optimizer(settings: OptimizerSettings, name: str) -> optax.GradientTransformation:
    """The optimiser of one entry of the parameters."""
    if name not in (STRUCTURE, RELATION) and settings.encoder_learning_rate:
        return optax.adam(settings.encoder_learning_rate)
    if settings.optimizer == "adagrad":
        return optax.adagrad(settings.learning_rate, initial_accumulator_value=0.0, eps=1e-10)
    return {"sgd": optax.sgd, "adam": optax.adam}[settings.optimizer](settings.learning_rate)


def specs(problem: Problem, state: State) -> State:
    """The partition spec of every leaf."""

    def of(name: str, tree: Any) -> Any:
        return jax.tree.map(lambda x: sharding.ROWS if name in problem.tables and x.ndim else sharding.WHOLE, tree)

    return State(*({name: of(name, tree) for name, tree in part.items()} for part in state))


def abstract(problem: Problem, mesh: sharding.AnyMesh) -> State:
    """The state's shapes and shardings, without its numbers."""
    shapes = jax.eval_shape(lambda params: _with_moments(problem, _padded(problem, mesh.size, params)), problem.shapes)
    return jax.tree.map(
        lambda x, spec: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, spec)),
        shapes,
        specs(problem, shapes),
    )


def initial(problem: Problem, mesh: Mesh) -> State:
    """Each device makes only its own rows. The values do not depend on the number of devices."""
    given: dict[str, Any] = {}
    for modality in problem.modalities:
        given |= modality.start(problem.data.inputs[modality.name])
    start = {
        name: sharding.place(tree, mesh, sharding.ROWS if name in problem.tables else sharding.WHOLE)
        for name, tree in (given | dict(problem.start)).items()
    }

    def fresh(seed: jax.Array, start: Mapping[str, Any]) -> State:
        params = _overlaid(_padded(problem, mesh.size, _random_params(problem, seed)), start)
        if problem.settings.unit_ball and STRUCTURE in params:
            params[STRUCTURE] = similarity.into_ball(params[STRUCTURE])
        return _with_moments(problem, params)

    shardings = jax.tree.map(lambda x: x.sharding, abstract(problem, mesh))
    effort = Effort.LEAST if problem.size < _FEW_VALUES else Effort.MODEST
    return hardware.jit(fresh, effort, sharding.platform(mesh), out_shardings=shardings)(problem.settings.seed, start)


def _random_params(problem: Problem, seed: Any) -> Weights:
    key, dim, scorer = noise.key(seed, 0), problem.settings.dim, Scorer.of(problem.settings)
    relation_rows = problem.plan.relations * scorer.directions
    params = {RELATION: scorer.interaction.init(jax.random.fold_in(key, 1), relation_rows, dim)}
    for modality in problem.modalities:
        params |= modality.init(key, problem.data.inputs[modality.name].values, dim)
    return params


def _padded(problem: Problem, devices: int, params: Weights) -> Weights:
    """Tables end in rows of zeros that fill the last device."""
    padded = dict(params)
    for name in problem.tables:
        rows = len(params[name])
        padded[name] = jnp.pad(params[name], ((0, sharding.round_up(rows, devices) - rows), (0, 0)))
    return padded


def _overlaid(fresh: Any, given: Any) -> Any:
    if isinstance(fresh, Mapping):
        return {name: _overlaid(part, given[name]) if name in given else part for name, part in fresh.items()}
    return jnp.where(jnp.isnan(given), fresh, given)


def _with_moments(problem: Problem, params: Weights) -> State:
    return State(params, {name: optimizer(problem.settings, name).init(tree) for name, tree in params.items()})
