"""The compiled program: it shuffles, samples and trains for many blocks without returning to the host.

Everything here runs inside `jax.shard_map`. Each device takes a share of the batch and holds a share of
the tables' rows. Only the rows that a batch uses, their gradients and the small dense gradients move.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mkge_jax import sharding
from mkge_jax.config import Config
from mkge_jax.embedding import similarity, views
from mkge_jax.modalities import text_cnn
from mkge_jax.training import losses, rows, sampling
from mkge_jax.training.state import DATA_SPECS, TABLES, Data, Problem, State, abstract, optimizer, specs

MAX_BLOCKS = 256
"""In one call."""

Trainer = Callable[[State, Data, Any, Any], tuple[State, jax.Array]]


class Batch(NamedTuple):
    """One device's share of a step. `others` are the wrong entities: one for each triple, or shared."""

    triples: jax.Array
    real: jax.Array
    others: jax.Array
    corruption: losses.Corruption | None
    key: jax.Array


def build(problem: Problem, mesh: sharding.AnyMesh) -> Trainer:
    """Returns `train(state, data, first_block, blocks) -> (state, summed loss of each block)`.

    The state is donated. Randomness depends only on the seed and the block's number, so how a run is cut
    into calls does not change it.
    """
    program = Program.of(problem, mesh.size)
    state_specs, whole = specs(abstract(problem, mesh)), sharding.WHOLE
    mapped = jax.shard_map(
        program.train,
        mesh=mesh,
        in_specs=(state_specs, DATA_SPECS, whole, whole),
        out_specs=(state_specs, whole),
        check_vma=False,
    )
    return jax.jit(mapped, donate_argnums=0)


def _word_places(problem: Problem, devices: int) -> int:
    """Room for the words of one device's batch: six standard deviations above their expected number.

    In the rare step that has more, the last descriptions, which belong to negatives, lose words.
    """
    if not problem.words:
        return 0
    plan, triples = problem.plan, problem.data.triples
    lengths = (problem.data.inputs["text"].values > 0).sum(1)
    pairs = lengths[triples[:, 0]] + lengths[triples[:, 2]]
    share = -(-plan.batch // devices)
    others = -(-plan.drawn // devices) if problem.config.loss == "softmax" else share
    # Batches are padded to equal shares with entity 0.
    padding = 3 * lengths[0] * min(devices - 1, max(share, others))
    expected = share * pairs.mean() + others * lengths.mean()
    spread = np.sqrt(share * pairs.var() + others * lengths.var())
    room = expected + 6 * spread + lengths.max() + padding
    if problem.config.loss == "softmax" and plan.drawn == plan.entities:  # Not a sample: a fixed range of them.
        room += np.add.reduceat(lengths, np.arange(0, len(lengths), others)).max() - others * lengths.mean()
    return int(min(room, (2 * share + others) * lengths.max()))


@dataclasses.dataclass(frozen=True)
class Program:
    """What one device runs."""

    config: Config
    plan: sampling.Plan
    words: int
    word_places: int

    @classmethod
    def of(cls, problem: Problem, devices: int) -> "Program":
        return cls(problem.config, problem.plan, problem.words, _word_places(problem, devices))

    @property
    def by_word(self) -> bool:
        """Whether a batch has so many words that it is cheaper to work through the vocabulary."""
        return self.words < self.word_places

    def train(self, state: State, data: Data, first: jax.Array, blocks: jax.Array) -> tuple[State, jax.Array]:
        def block(number: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            batches = self.sample(data, first + number)
            trained, step_losses = jax.lax.scan(functools.partial(self.step, data), carry[0], batches)
            return trained, carry[1].at[number].set(step_losses.sum())

        scratch = {name: jnp.zeros(len(state.params[name]), jnp.int32) for name in TABLES if name in state.params}
        (state, _), block_losses = jax.lax.fori_loop(0, blocks, block, ((state, scratch), jnp.zeros(MAX_BLOCKS)))
        return state, sharding.total(block_losses)

    def sample(self, data: Data, number: jax.Array) -> Batch:
        """All steps of a block at once. Every device draws the same and keeps its share."""
        plan = self.plan
        epoch, block = jnp.divmod(number, plan.blocks)
        epoch_key = jax.random.fold_in(jax.random.fold_in(jax.random.key(data.seed), 2**30), epoch)
        side_key, entity_key, relation_key, dropout_key = jax.random.split(
            jax.random.fold_in(epoch_key, 2**30 + block), 4
        )
        chosen, real = sampling.positives(plan, epoch_key, block)
        triples, corruption = data.triples[chosen], None
        if data.forbidden is not None:
            for_head = jax.random.bernoulli(side_key, data.head_chance[triples[..., 1]])
            others, has_entity = sampling.corrupt(entity_key, data.forbidden, chosen, 2 - 2 * for_head, plan.entities)
            corruption = losses.Corruption(
                for_head, has_entity, *sampling.corrupt(relation_key, data.forbidden, chosen, 1, plan.relations)
            )
        elif plan.drawn == plan.entities:
            others = jnp.broadcast_to(jnp.arange(plan.entities), (plan.steps, plan.entities))
        else:
            others = jax.random.randint(entity_key, (plan.steps, plan.drawn), 0, plan.entities)
        shares = jax.tree.map(lambda x: sharding.own_share(x, axis=1), (triples, real, others, corruption))
        return Batch(*shares, jax.random.split(dropout_key, plan.steps))  # type: ignore[call-arg]

    def step(self, data: Data, carry: tuple[State, dict], batch: Batch) -> tuple[tuple[State, dict], jax.Array]:
        (params, moments), scratch = carry
        first, second = batch.triples[:, 0], batch.triples[:, 2]
        if batch.corruption:  # The end that stays comes first.
            first, second = jnp.where(batch.corruption.for_head, jnp.stack([second, first]), jnp.stack([first, second]))
        ids = jnp.concatenate([first, second, batch.others])
        inputs, log_draws = jax.tree.map(lambda table: sharding.take(table, ids), (data.inputs, data.log_draws))
        used, packed = {"structure": ids}, None
        if self.word_places:
            packed = text_cnn.pack(inputs["text"].values, self.word_places)
            used["words"] = packed.words
            if self.by_word:  # Absent words get an id that no device holds, so their rows stay as they are.
                used["words"] = jnp.full(self.words, 2**30).at[packed.words].set(packed.words)

        def loss(touched: dict[str, Any]) -> jax.Array:
            encoded = losses.Encoded(ids, *self.encode(touched, ids, inputs, packed, batch.key), log_draws)
            return jnp.sum(batch.real * self.loss(touched["relation"], batch, encoded))

        touched = {name: sharding.take(tree, used[name]) if name in TABLES else tree for name, tree in params.items()}
        value, gradients = jax.value_and_grad(loss)(touched)
        params, moments, scratch = dict(params), dict(moments), dict(scratch)
        for name, gradient in gradients.items():
            rule = optimizer(self.config, name)
            if name in TABLES:
                bounded = self.config.unit_ball and name == "structure"
                params[name], moments[name], scratch[name] = rows.update(
                    rule, params[name], moments[name], scratch[name], used[name], gradient, bounded
                )
            else:
                change, moments[name] = rule.update(sharding.total(gradient), moments[name])
                params[name] = optax.apply_updates(params[name], change)
        if self.config.unit_ball and "vector" in params["relation"]:
            params["relation"]["vector"] = similarity.into_ball(params["relation"]["vector"])
        return (State(params, moments), scratch), value

    def encode(
        self, touched: dict[str, Any], ids: jax.Array, inputs: dict, packed: text_cnn.Packed | None, key: jax.Array
    ) -> tuple[dict, dict]:
        """The batch's views after dropout, and which of them are present."""
        config, encoders = self.config, views.Encoders(touched, self.config)
        # Keyed by entity, so that an entity looks the same wherever it occurs in a step, on any device.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
        own = {"structure": touched["structure"]} if "structure" in touched else {}
        present = {name: jnp.ones(len(ids), bool) for name in own}
        for name, (values, has) in inputs.items():
            present[name] = has
            if name == "text" and packed:
                own[name] = views.convolve(encoders, touched["words"], packed, self.by_word)
            else:
                own[name] = views.project(encoders, name, values, _kept(keys, values.shape[1], config.feature_dropout))
        if config.fusion == "sum" and len(own) > 1:
            present = _drop_views(config, present, keys)
        completed = views.complete(own, present, jnp)
        return completed, present | {views.FUSED: jnp.ones(len(ids), bool)}

    def loss(self, relations: dict[str, jax.Array], batch: Batch, encoded: losses.Encoded) -> jax.Array:
        size = len(batch.triples)
        first, second, others = (
            encoded.slice(0, size),
            encoded.slice(size, 2 * size),
            encoded.slice(2 * size, len(encoded.ids)),
        )
        if batch.corruption:
            return losses.margin(self.config, relations, batch.triples[:, 1], first, second, others, batch.corruption)
        k, drawn = self.plan.in_batch, self.plan.drawn

        def rivals(heads: jax.Array, tails: jax.Array, rest: jax.Array) -> jax.Array:
            return jnp.concatenate(
                [sharding.gather(heads)[:k], sharding.gather(tails)[k : 2 * k], sharding.gather(rest)[:drawn]]
            )

        return losses.softmax(
            self.config, relations, batch.triples[:, 1], first, second, jax.tree.map(rivals, first, second, others)
        )


def _kept(keys: jax.Array, width: int, rate: float) -> jax.Array | float:
    """A dropout mask, from one random byte for each feature."""
    threshold = min(round(256 * rate), 255)
    if not threshold:
        return 1.0
    words = jax.vmap(lambda key: jax.random.bits(jax.random.fold_in(key, 2**30), (-(-width // 4),), jnp.uint32))(keys)
    octets = jnp.concatenate([words >> shift & 255 for shift in (0, 8, 16, 24)], axis=1)[:, :width]
    return (octets >= threshold) * (256 / (256 - threshold))


def _drop_views(config: Config, present: dict[str, jax.Array], keys: jax.Array) -> dict[str, jax.Array]:
    """Leaves views out at random, so that each learns to stand alone. An entity keeps at least one."""
    first, second = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(keys).T
    kept = dict(present)
    if "text" in present and "image" in present:
        both = present["text"] & present["image"]
        kept["text"] &= ~(both & (first < config.view_dropout))
        kept["image"] &= ~(both & (first >= 1 - config.view_dropout))
    if "structure" in present:
        has_content = functools.reduce(jnp.logical_or, [has for name, has in present.items() if name != "structure"])
        kept["structure"] = ~(has_content & (second < config.structure_dropout))
    return kept
