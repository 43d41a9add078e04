"""The compiled program: it shuffles, samples and trains for many blocks without returning to the host.

Everything here runs inside `jax.shard_map`. Each device takes a share of the batch and holds a share of
the tables' rows. Only the rows that a batch uses, their gradients and the small dense gradients move.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from mkge_jax import hardware, parallel, sharding
from mkge_jax.embedding import fusion, products, similarity
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.hardware import Effort
from mkge_jax.modalities.protocol import Batches, Modality, Weights
from mkge_jax.settings import STRUCTURE, StepSettings
from mkge_jax.training import losses, noise, rows, sampling
from mkge_jax.training.state import DATA_SPECS, RELATION, Data, Problem, State, abstract, optimizer, specs

MAX_BLOCKS = 256
"""In one call."""
_BRIEF_EPOCH = 2**21
"""Values that an epoch goes through. Below this, a usual run on a CPU ends sooner if its step is not optimised."""
_WORTH_SELECTING = 0.9
"""Picking out a batch's distinct entities pays if there are fewer of them than this share of its places."""
_ORDER, _SIDES, _ENTITIES, _RELATIONS, _DROPOUT = range(1, 6)
"""The streams of random numbers. Stream 0 makes the start."""

Trainer = Callable[[State, Data, Any, Any], tuple[State, jax.Array]]


class Batch(NamedTuple):
    """One device's share of a step.

    Attributes:
        real: which of `triples` are not padding.
        negatives: entities: one for each triple under a margin loss, and shared by all under the softmax.
        view_draws: for `fusion.drop_views`.
        shared_ids: under the softmax, all of its negatives, those from the batch too; `shared_log_draws` likewise.
            Made within a step, they would be pieced together again for each query.
    """

    triples: jax.Array
    real: jax.Array
    negatives: jax.Array
    corruption: losses.Corruption | None
    key: jax.Array
    view_draws: Any
    shared_ids: Any
    shared_log_draws: Any


class Fetched(NamedTuple):
    """A modality's inputs for a batch.

    Attributes:
        ids: the entities to encode, whose inputs are `values`.
        row: for each place of the batch, its row in those; None if the rows are the places.
        present: for each place, whether it has this view.
    """

    ids: jax.Array
    values: jax.Array
    row: jax.Array | None
    present: jax.Array


class Carry(NamedTuple):
    """The state, and for each table the scratch space of `rows.update`."""

    state: State
    scratch: dict[str, jax.Array]


def build(problem: Problem, mesh: sharding.AnyMesh, effort: Effort = Effort.FULL) -> jax.stages.Wrapped:
    """Returns `train(state, data, first_block, blocks) -> (state, summed loss of each block)`.

    The state is donated. Randomness depends only on the seed and the block's number, so how a run is cut
    into calls does not change it.
    """
    leaves, structure = jax.tree.flatten(specs(problem, abstract(problem, mesh)))
    return _on_mesh(Program.of(problem, mesh.size), mesh, effort, structure, tuple(leaves))


@functools.lru_cache(maxsize=4)
def _on_mesh(
    program: "Program", mesh: sharding.AnyMesh, effort: Effort, structure: Any, leaves: tuple
) -> jax.stages.Wrapped:
    state_specs, whole = structure.unflatten(leaves), sharding.WHOLE
    mapped = jax.shard_map(
        program.train,
        mesh=mesh,
        in_specs=(state_specs, DATA_SPECS, whole, whole),
        out_specs=(state_specs, whole),
        check_vma=False,
    )
    return hardware.jit(mapped, effort, sharding.platform(mesh), donate_argnums=0)


def compiling(problem: Problem, mesh: Mesh, data: Data, effort: Effort) -> Callable[[], Trainer]:
    """`build`, compiled on another thread. The function that is returned waits for it."""
    number, plan = jax.ShapeDtypeStruct((), jnp.int32), problem.plan
    per_epoch = plan.steps * plan.blocks * (problem.size + plan.batch * (plan.drawn + 2 * problem.settings.dim))
    program = build(problem, mesh, Effort.LEAST if per_epoch < _BRIEF_EPOCH else effort)
    return parallel.meanwhile(program.lower(abstract(problem, mesh), data, number, number).compile)


@dataclasses.dataclass(frozen=True)
class Program:
    """What one device runs.

    Attributes:
        universal: the modalities that every entity has, which need no look-up to tell.
        rooms: for those that encode each entity of a batch once, and none that lacks them, how many they have room for.
            In the rare step with more, the last entities, which are negatives, go without that view.
    """

    settings: StepSettings
    plan: sampling.Plan
    modalities: Sequence[Modality]
    universal: frozenset[str]
    rooms: tuple[tuple[str, int], ...]
    fixed_relations: int

    @classmethod
    def of(cls, problem: Problem, devices: int) -> "Program":
        data, plan, in_bfloat16 = problem.data, problem.plan, products.uses_bfloat16(problem.settings)
        trials = plan.trial_batches(data.triples, devices, shares_negatives=data.forbidden is None)
        modalities, rooms = [], dict[str, int]()
        for modality in problem.modalities:
            name, inputs = modality.name, data.inputs[modality.name]
            if name != STRUCTURE and name in problem.shapes:  # The others only look their vectors up.
                room = sharding.round_up(sampling.room(trials, devices, True, inputs.present), 8)
                rooms |= {name: room} if room < _WORTH_SELECTING * trials.shape[1] else {}
            batches = Batches(functools.partial(sampling.room, trials, devices, name in rooms), in_bfloat16)
            modalities.append(modality.for_batches(inputs, batches))
        universal = frozenset(name for name, inputs in data.inputs.items() if inputs.present.all())
        return cls(problem.settings, plan, tuple(modalities), universal, tuple(rooms.items()), problem.fixed_relations)

    @property
    def scorer(self) -> Scorer:
        return Scorer.of(self.settings)

    def train(self, state: State, data: Data, first: jax.Array, blocks: jax.Array) -> tuple[State, jax.Array]:
        def block(number: jax.Array, progress: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
            carry, block_losses = progress
            carry, step_losses = jax.lax.scan(
                functools.partial(self.step, data), carry, self.sample(data, first + number)
            )
            return carry, block_losses.at[number].set(step_losses.sum())

        tables = [name for modality in self.modalities for name in modality.tables]
        scratch = {name: jnp.zeros(len(state.params[name]), jnp.int32) for name in tables}
        carry, block_losses = jax.lax.fori_loop(0, blocks, block, (Carry(state, scratch), jnp.zeros(MAX_BLOCKS)))
        return carry.state, sharding.total(block_losses)

    def sample(self, data: Data, number: jax.Array) -> Batch:
        """All steps of a block at once. Every device draws the same and keeps its share."""
        plan = self.plan
        epoch, block = jnp.divmod(number, plan.blocks)
        side_key, entity_key, relation_key = (
            noise.key(data.seed, stream, number) for stream in (_SIDES, _ENTITIES, _RELATIONS)
        )
        chosen, real = sampling.positives(plan, noise.key(data.seed, _ORDER, epoch), block)
        triples, corruption = data.triples[chosen], None  # [steps, batch, 3]
        if data.forbidden is not None:
            for_head = jax.random.bernoulli(side_key, data.head_chance[triples[..., 1]])
            column = jnp.where(for_head, 0, 2)
            negatives, has_entity = sampling.corrupt(entity_key, data.forbidden, chosen, column, plan.entities)
            relation, has_relation = sampling.corrupt(relation_key, data.forbidden, chosen, 1, plan.relations)
            corruption = losses.Corruption(for_head, has_entity, relation, has_relation)
        elif plan.drawn == plan.entities:
            negatives = jnp.broadcast_to(jnp.arange(plan.entities), (plan.steps, plan.entities))
        else:
            negatives = sampling.below(entity_key, (plan.steps, plan.drawn), plan.entities)
        shared_ids = shared_log_draws = None
        if corruption is None:
            shared_ids = jax.vmap(self._shared_negatives)(triples[..., 0], triples[..., 2], negatives)
            shared_log_draws = data.log_draws[shared_ids]
        triples, real, negatives, corruption = jax.tree.map(
            lambda array: sharding.own_share(array, axis=1), (triples, real, negatives, corruption)
        )
        steps = number * plan.steps + jnp.arange(plan.steps)
        keys = jax.vmap(functools.partial(noise.key, data.seed, _DROPOUT))(steps)
        batches = Batch(triples, real, negatives, corruption, keys, None, shared_ids, shared_log_draws)
        return batches._replace(view_draws=jax.vmap(_view_draws)(batches))

    def step(self, data: Data, carry: Carry, batch: Batch) -> tuple[Carry, jax.Array]:
        """Fetches the rows that the batch needs, takes the loss's gradient for those, and updates them.

        It gives each triple's loss, so that adding them up takes one kernel for a block and not one for each step.
        """
        ids = _entities(batch)
        inputs = {modality.name: self.fetch(modality, data, ids) for modality in self.modalities}
        used_rows: dict[str, jax.Array] = {}
        for modality in self.modalities:
            used_rows |= modality.rows(inputs[modality.name].values)
        params = carry.state.params
        used = params | {name: sharding.take(params[name], wanted) for name, wanted in used_rows.items()}

        def loss(used: Weights) -> tuple[jax.Array, jax.Array]:
            views, present = self.encode(used, ids, inputs, batch.key, batch.view_draws)
            by_triple = batch.real * self.loss(used[RELATION], batch, losses.Encoded(ids, views, present))
            return by_triple.sum(), by_triple

        gradients, by_triple = jax.grad(loss, has_aux=True)(used)
        return self.update(carry, used_rows, gradients), by_triple

    def fetch(self, modality: Modality, data: Data, ids: jax.Array) -> Fetched:
        own, room = data.inputs[modality.name], dict(self.rooms).get(modality.name)
        present = jnp.ones(len(ids), bool) if modality.name in self.universal else sharding.take(own.present, ids)
        if room is None:
            return Fetched(ids, sharding.take(own.values, ids), None, present)
        places = jnp.arange(len(ids))
        by_entity = jnp.full(self.plan.entities, len(ids)).at[ids].min(places, **sharding.WRITE)
        first_place = by_entity.at[ids].get(**sharding.READ)
        is_chosen = present & (first_place == places)
        count = jnp.cumsum(is_chosen)
        chosen = jnp.zeros(room, jnp.int32).at[jnp.where(is_chosen, count - 1, room)].set(ids, **sharding.WRITE)
        values = jnp.where(jnp.arange(room)[:, None] < count[-1], sharding.take(own.values, chosen), 0)
        row = count.at[first_place].get(**sharding.READ) - 1
        return Fetched(chosen, values, row, present & (row < room))

    def encode(
        self, params: Weights, ids: jax.Array, inputs: dict[str, Fetched], key: jax.Array, draws: jax.Array
    ) -> tuple[Views, Views]:
        """The batch's views after dropout, and which of them are present."""
        settings, views, present = self.settings, {}, {name: own.present for name, own in inputs.items()}
        for modality in self.modalities:
            name, own = modality.name, inputs[modality.name]
            view = modality.apply(params, own.values, noise.by_entity(key, own.ids))
            if settings.unit_ball and name != STRUCTURE:  # The structure table is bounded after each update.
                view = similarity.into_ball(view)
            views[name] = view if own.row is None else view.at[own.row].get(**sharding.READ)
        if (first := next(iter(views))) not in {STRUCTURE, *self.universal}:  # It stands in where there is no view.
            views[first] = jnp.where(present[first][:, None], views[first], 0)
        if settings.fusion == "sum" and len(views) > 1:
            present = fusion.drop_views(present, draws, settings.structure_dropout, settings.view_dropout)
        return fusion.complete(views, present, jnp), present | {fusion.FUSED: jnp.ones(len(ids), bool)}

    def loss(self, table: dict[str, jax.Array], batch: Batch, encoded: losses.Encoded) -> jax.Array:
        size, relations = len(batch.triples), batch.triples[:, 1]
        if batch.corruption:
            anchors, answers, negatives = encoded.split(size, 2 * size)
            examples = losses.Examples(anchors, relations, answers, negatives)
            return losses.margin(self.settings, self.scorer, table, examples, batch.corruption)
        # The places of all devices' entities, one device after another.
        places = np.arange(jax.lax.axis_size(sharding.AXIS) * len(encoded.ids)).reshape(-1, len(encoded.ids))
        heads, tails, drawn = (part.ravel() for part in np.hsplit(places, [size, 2 * size]))
        everyone = losses.Encoded(None, jax.tree.map(sharding.gather, encoded.views), {})
        shared = everyone.select(self._shared_negatives(heads, tails, drawn, np))._replace(ids=batch.shared_ids)
        ends = np.arange(2 * size)
        anchors, answers = encoded.select(ends), encoded.select(np.roll(ends, size))
        examples = losses.Examples(anchors, jnp.tile(relations, 2), answers, shared)
        in_bfloat16 = products.uses_bfloat16(self.settings)
        return losses.softmax(self.settings, self.scorer, table, examples, batch.shared_log_draws, in_bfloat16)

    def _shared_negatives(self, heads: Any, tails: Any, drawn: Any, xp: Any = jnp) -> Any:
        """The heads of the batch's first triples, the tails of the next, and the entities drawn."""
        count = self.plan.in_batch
        return xp.concatenate([heads[:count], tails[count : 2 * count], drawn[: self.plan.drawn]])

    def update(self, carry: Carry, used_rows: dict[str, jax.Array], gradients: Weights) -> Carry:
        params, moments, scratch = dict(carry.state.params), dict(carry.state.moments), dict(carry.scratch)
        if self.fixed_relations:
            gradients = gradients | {RELATION: jax.tree.map(self._without_fixed, gradients[RELATION])}
        for name, gradient in gradients.items():
            rule = optimizer(self.settings, name)
            if name in used_rows:
                is_bounded = self.settings.unit_ball and name == STRUCTURE
                params[name], moments[name], scratch[name] = rows.update(
                    rule, params[name], moments[name], scratch[name], used_rows[name], gradient, is_bounded
                )
            else:
                change, moments[name] = rule.update(sharding.total(gradient), moments[name])
                params[name] = optax.apply_updates(params[name], change)
        if self.settings.unit_ball:
            params[RELATION] = self.scorer.interaction.into_ball(params[RELATION])
        return Carry(State(params, moments), scratch)

    def _without_fixed(self, gradient: jax.Array) -> jax.Array:
        is_fixed = jnp.arange(len(gradient)) % self.plan.relations < self.fixed_relations
        return jnp.where(jnp.expand_dims(is_fixed, range(1, gradient.ndim)), 0, gradient)


def _view_draws(batch: Batch) -> jax.Array:
    return jax.vmap(lambda key: jax.random.uniform(key, (2,)), out_axes=1)(noise.by_entity(batch.key, _entities(batch)))


def _entities(batch: Batch) -> jax.Array:
    """The anchors, the answers and the negatives, in one row. The anchor is the head, unless that is replaced."""
    anchors, answers = batch.triples[:, 0], batch.triples[:, 2]
    if batch.corruption:
        for_head = batch.corruption.for_head
        anchors, answers = jnp.where(for_head, answers, anchors), jnp.where(for_head, anchors, answers)
    return jnp.concatenate([anchors, answers, batch.negatives])
