"""Every entity's vectors during training, made where the parameters are, so that validation copies no table."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax import hardware, sharding
from mkge_jax.embedding import fusion, similarity
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.graph.inputs import Inputs
from mkge_jax.hardware import Effort
from mkge_jax.modalities.protocol import Weights
from mkge_jax.settings import STRUCTURE
from mkge_jax.training import state as states
from mkge_jax.training.state import Problem

_BLOCK, _QUICK_TO_COPY = 1024, 2**16


class Others(NamedTuple):
    """What training's `Data` lacks. Each array is split by row.

    Attributes:
        inputs: by modality, those of the entities without a training triple.
        row: for each entity, its row in training's inputs or in those; `is_trained` says which.
        directions: the vectors of the entities that have no view, after a row of zeros.
        direction: for each entity, its row there.
    """

    inputs: Any
    row: Any
    is_trained: Any
    directions: Any
    direction: Any

    @classmethod
    def of(
        cls, problem: Problem, inputs: Mapping[str, Inputs], trained: np.ndarray, labels: Sequence[str], devices: int
    ) -> "Others":
        """`inputs` has a row for every entity."""
        settings, untrained = problem.settings, np.flatnonzero(~trained)
        has_no_view = ~np.any([own.present for own in inputs.values()], axis=0) & (Scorer.of(settings).kind != "dot")
        directions = fusion.directions(
            [labels[entity] for entity in np.flatnonzero(has_no_view).tolist()], settings.dim
        )
        by_entity = np.where(trained, trained.cumsum(), (~trained).cumsum()) - 1, has_no_view.cumsum() * has_no_view
        row, is_trained, direction = (
            sharding.pad_rows(array, sharding.round_up(len(trained), _block(len(trained)) * devices))
            for array in (by_entity[0].astype(np.int32), trained, by_entity[1].astype(np.int32))
        )
        rest = {name: own.select(untrained if len(untrained) else slice(1)) for name, own in inputs.items()}
        return cls(rest, row, is_trained, np.pad(directions, ((1, 0), (0, 0))), direction)


def _block(entities: int) -> int:
    return min(_BLOCK, sharding.next_power_of_two(entities))


def build(problem: Problem, mesh: sharding.AnyMesh, entities: int) -> Any:
    """Returns the program from (parameters, training's inputs, `Others`) to the tables that the score reads.

    They are split by row, and may end in padding.
    """
    specs = states.specs(problem, states.State(problem.shapes, {})).params, sharding.ROWS, sharding.ROWS
    local = functools.partial(_tables, problem, _block(entities))
    padded = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=sharding.ROWS, check_vma=False)

    def trimmed(*arguments: Any) -> dict[str, jax.Array]:
        """Without padding they have the shape of the model's tables, and evaluation needs no program of its own."""
        return {name: table[:entities] for name, table in padded(*arguments).items()}

    program = padded if mesh.size > 1 or entities > _QUICK_TO_COPY else trimmed
    return hardware.jit(program, Effort.for_graph(entities), sharding.platform(mesh))


def _tables(
    problem: Problem, block: int, params: Weights, trained: Mapping[str, Inputs], others: Others
) -> dict[str, jax.Array]:
    def of_block(entities: list[jax.Array]) -> dict[str, jax.Array]:
        row, is_trained, direction = entities

        def fetch(of_trained: jax.Array, of_others: jax.Array) -> jax.Array:
            which = jnp.expand_dims(is_trained, range(1, of_trained.ndim))
            return jnp.where(which, sharding.take(of_trained, row), sharding.take(of_others, row))

        inputs, views = jax.tree.map(fetch, trained, others.inputs), {}
        for modality in problem.modalities:
            values, present = inputs[modality.name]
            used = {name: sharding.take(params[name], rows) for name, rows in modality.rows(values).items()}
            view = jnp.where(present[:, None], modality.apply(params | used, values), 0)
            is_bounded = problem.settings.unit_ball and modality.name != STRUCTURE
            views[modality.name] = similarity.into_ball(view) if is_bounded else view
        views = fusion.complete(views, {name: own.present for name, own in inputs.items()}, jnp)
        stand_ins = sharding.take(others.directions, direction)
        return {name: views[name] + stand_ins for name in Scorer.of(problem.settings).views}

    blocks = [array.reshape(-1, block) for array in (others.row, others.is_trained, others.direction)]
    with jax.default_matmul_precision("highest"):
        return {name: jax.lax.collapse(table, 0, 2) for name, table in jax.lax.map(of_block, blocks).items()}
