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
import optax
from jax.sharding import Mesh

from mkge_jax import parallel, sharding
from mkge_jax.embedding import bfloat16, fusion, similarity
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.modalities.protocol import Batches, Modality, Weights
from mkge_jax.settings import STRUCTURE, StepSettings
from mkge_jax.training import losses, rows, sampling
from mkge_jax.training.state import DATA_SPECS, RELATION, Data, Problem, State, abstract, optimizer, specs

MAX_BLOCKS = 256
"""In one call."""
_ORDER, _SIDES, _ENTITIES, _RELATIONS, _DROPOUT = range(1, 6)
"""The streams of random numbers."""

Trainer = Callable[[State, Data, Any, Any], tuple[State, jax.Array]]


class Batch(NamedTuple):
    """One device's share of a step.

    Attributes:
        real: which of `triples` are not padding.
        negatives: entities: one for each triple under a margin loss, and shared by all under the softmax.
        shared_ids: under the softmax, all of its negatives, those from the batch too; `shared_log_draws` likewise.
            Made within a step, they would be pieced together again for each query.
    """

    triples: jax.Array
    real: jax.Array
    negatives: jax.Array
    corruption: losses.Corruption | None
    key: jax.Array
    shared_ids: Any
    shared_log_draws: Any


class Carry(NamedTuple):
    """The state, and for each table the scratch space of `rows.update`."""

    state: State
    scratch: dict[str, jax.Array]


def build(problem: Problem, mesh: sharding.AnyMesh) -> jax.stages.Wrapped:
    """Returns `train(state, data, first_block, blocks) -> (state, summed loss of each block)`.

    The state is donated. Randomness depends only on the seed and the block's number, so how a run is cut
    into calls does not change it.
    """
    leaves, structure = jax.tree.flatten(specs(problem, abstract(problem, mesh)))
    return _on_mesh(Program.of(problem, mesh.size), mesh, structure, tuple(leaves))


@functools.lru_cache(maxsize=4)
def _on_mesh(program: "Program", mesh: sharding.AnyMesh, structure: Any, leaves: tuple) -> jax.stages.Wrapped:
    state_specs, whole = structure.unflatten(leaves), sharding.WHOLE
    mapped = jax.shard_map(
        program.train,
        mesh=mesh,
        in_specs=(state_specs, DATA_SPECS, whole, whole),
        out_specs=(state_specs, whole),
        check_vma=False,
    )
    return jax.jit(mapped, donate_argnums=0)


def compiling(problem: Problem, mesh: Mesh, data: Data) -> Callable[[], Trainer]:
    """`build`, compiled on another thread. The function that is returned waits for it."""
    number = jax.ShapeDtypeStruct((), jnp.int32)
    return parallel.meanwhile(build(problem, mesh).lower(abstract(problem, mesh), data, number, number).compile)


@dataclasses.dataclass(frozen=True)
class Program:
    """What one device runs.

    Attributes:
        universal: the modalities that every entity has, which need no look-up to tell.
        encoded_whole: those that encode each entity once, since a batch has more places than there are entities.
    """

    settings: StepSettings
    plan: sampling.Plan
    modalities: Sequence[Modality]
    universal: frozenset[str]
    encoded_whole: frozenset[str]
    fixed_relations: int

    @classmethod
    def of(cls, problem: Problem, devices: int) -> "Program":
        data, plan, shares_negatives = problem.data, problem.plan, problem.data.forbidden is None
        is_crowded = plan.places(devices, shares_negatives) >= plan.entities
        room = functools.partial(plan.room, data.triples, devices, shares_negatives)
        batches = Batches((lambda sizes: int(sizes.sum())) if is_crowded else room, bfloat16.is_used(problem.settings))
        modalities = [modality.for_batches(data.inputs[modality.name], batches) for modality in problem.modalities]
        universal = frozenset(name for name, inputs in data.inputs.items() if inputs.present.all())
        whole = frozenset(data.inputs.keys() - {STRUCTURE} if is_crowded else ())
        return cls(problem.settings, plan, tuple(modalities), universal, whole, problem.fixed_relations)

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
        side_key, entity_key, relation_key, dropout_key = (
            sampling.key_of(data.seed, stream, number) for stream in (_SIDES, _ENTITIES, _RELATIONS, _DROPOUT)
        )
        chosen, real = sampling.positives(plan, sampling.key_of(data.seed, _ORDER, epoch), block)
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
        return Batch(
            triples,
            real,
            negatives,
            corruption,
            jax.random.split(dropout_key, plan.steps),
            shared_ids,
            shared_log_draws,
        )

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
            views, present = self.encode(used, ids, inputs, batch.key)
            by_triple = batch.real * self.loss(used[RELATION], batch, losses.Encoded(ids, views, present))
            return by_triple.sum(), by_triple

        gradients, by_triple = jax.grad(loss, has_aux=True)(used)
        return self.update(carry, used_rows, gradients), by_triple

    def fetch(self, modality: Modality, data: Data, ids: jax.Array) -> Any:
        """The inputs of `ids`, or of every entity in order, with zeros for those that the batch does not use."""
        own = data.inputs[modality.name]
        if modality.name not in self.encoded_whole:
            return jax.tree.map(lambda table: sharding.take(table, ids), own)
        values, present = jax.tree.map(sharding.gather, own)
        is_used = jnp.zeros(len(values), bool).at[ids].set(True)
        return own._replace(values=jnp.where(is_used[:, None], values, 0), present=present)

    def encode(self, params: Weights, ids: jax.Array, inputs: dict[str, Any], key: jax.Array) -> tuple[Views, Views]:
        """The batch's views after dropout, and which of them are present."""
        settings, everyone = self.settings, jnp.ones(len(ids), bool)
        # Keyed by entity, so that an entity looks the same wherever it occurs in a step, on any device.
        keys_of = functools.partial(jax.vmap(jax.random.fold_in, (None, 0)), key)
        keys, views, present = keys_of(ids), {}, dict[str, Any]()
        for modality in self.modalities:
            name, (values, has) = modality.name, inputs[modality.name]
            is_whole = name in self.encoded_whole
            view = modality.apply(params, values, keys_of(jnp.arange(len(values))) if is_whole else keys)
            if settings.unit_ball and name != STRUCTURE:  # The structure table is bounded after each update.
                view = similarity.into_ball(view)
            views[name], has = (view[ids], has[ids]) if is_whole else (view, has)
            present[name] = everyone if name in self.universal else has
        if settings.fusion == "sum" and len(views) > 1:
            present = fusion.drop_views(present, keys, settings.structure_dropout, settings.view_dropout)
        return fusion.complete(views, present, jnp), present | {fusion.FUSED: everyone}

    def loss(self, table: dict[str, jax.Array], batch: Batch, encoded: losses.Encoded) -> jax.Array:
        size = len(batch.triples)
        (anchors, answers, negatives), relations = encoded.split(size, 2 * size), batch.triples[:, 1]
        if batch.corruption:
            examples = losses.Examples(anchors, relations, answers, negatives)
            return losses.margin(self.settings, self.scorer, table, examples, batch.corruption)
        parts = jax.tree.map(sharding.gather, (anchors.views, answers.views, negatives.views))
        shared = losses.Encoded(batch.shared_ids, jax.tree.map(self._shared_negatives, *parts), {})
        examples, in_bfloat16 = losses.Examples(anchors, relations, answers, shared), bfloat16.is_used(self.settings)
        return losses.softmax(self.settings, self.scorer, table, examples, batch.shared_log_draws, in_bfloat16)

    def _shared_negatives(self, heads: jax.Array, tails: jax.Array, drawn: jax.Array) -> jax.Array:
        """The heads of the batch's first triples, the tails of the next, and the entities drawn."""
        count = self.plan.in_batch
        return jnp.concatenate([heads[:count], tails[count : 2 * count], drawn[: self.plan.drawn]])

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


def _entities(batch: Batch) -> jax.Array:
    """The anchors, the answers and the negatives, in one row. The anchor is the head, unless that is replaced."""
    anchors, answers = batch.triples[:, 0], batch.triples[:, 2]
    if batch.corruption:
        for_head = batch.corruption.for_head
        anchors, answers = jnp.where(for_head, answers, anchors), jnp.where(for_head, anchors, answers)
    return jnp.concatenate([anchors, answers, batch.negatives])
