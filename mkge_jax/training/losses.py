"""The losses, one value for each triple. The step adds them up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mkge_jax import hardware, sharding
from mkge_jax.embedding import products
from mkge_jax.embedding.interactions import Relation
from mkge_jax.embedding.scorer import Scorer, Views
from mkge_jax.settings import LossSettings

_LEFT_OUT = -1e9


class Encoded(NamedTuple):
    """Entities of a batch.

    Attributes:
        present: for each view, which entities have it as their own and not as a filler.
    """

    ids: Any
    views: Views
    present: Views

    def split(self, *bounds: int) -> list["Encoded"]:
        """Not by slicing, whose gradient pads each part to the whole and takes several times as long on a CPU."""
        leaves, structure = jax.tree.flatten(self)
        parts = zip(*(hardware.written_out(jnp.split(leaf, bounds)) for leaf in leaves), strict=True)
        return [jax.tree.unflatten(structure, part) for part in parts]

    def select(self, places: np.ndarray) -> "Encoded":
        """For distinct places. Its gradient is quicker on a CPU than that of several parts joined together."""
        return jax.tree.map(lambda array: array.at[places].get(unique_indices=True, **sharding.READ), self)


class Examples(NamedTuple):
    """Queries with their answers, and the negatives: one for each query, or shared."""

    anchor: Encoded
    relations: jax.Array
    answer: Encoded
    negatives: Encoded


class Corruption(NamedTuple):
    """For the margin losses: which end a negative replaces, the wrong relation, and whether each of them exists."""

    for_head: jax.Array
    has_entity: jax.Array
    relation: jax.Array
    has_relation: jax.Array


def margin(
    settings: LossSettings, scorer: Scorer, table: Relation, examples: Examples, corruption: Corruption
) -> jax.Array:
    """Equation 13: [γ + f(right) − f(wrong)]₊, for each term or for their sum.

    The anchor is the end that stays. A term counts only if every entity in it has the view.
    """
    anchor, answer, for_head = examples.anchor, examples.answer, corruption.for_head
    relation = scorer.relation(table, examples.relations, for_head)
    right_scores = scorer.by_term(anchor.views, relation, answer.views, for_head)

    def hinge(relation: Relation, other: Encoded) -> jax.Array:
        wrong_scores = scorer.by_term(anchor.views, relation, other.views, for_head)
        gaps = [wrong - right for wrong, right in zip(wrong_scores, right_scores, strict=True)]
        counted = [
            anchor.present[term.head] & answer.present[term.tail] & other.present[term.tail] for term in scorer.terms
        ]

        def total(values: list[jax.Array]) -> jax.Array:
            return scorer.weigh([counts * value for counts, value in zip(counted, values, strict=True)])

        if settings.loss == "joint_margin":
            return jax.nn.relu(settings.margin + total(gaps))
        return total([jax.nn.relu(settings.margin + gap) for gap in gaps])

    loss = corruption.has_entity * hinge(relation, examples.negatives)
    if settings.relation_weight:
        wrong_relation = scorer.relation(table, corruption.relation, for_head)
        loss += settings.relation_weight * corruption.has_relation * hinge(wrong_relation, answer)
    return loss + _n3(settings.n3, scorer, relation, anchor, answer)


def softmax(
    settings: LossSettings, scorer: Scorer, table: Relation, examples: Examples, log_draws: jax.Array, in_bfloat16: bool
) -> jax.Array:
    """Cross-entropy of the tail and of the head, averaged, and of the relation as a side loss.

    Each negative is weighed by the inverse of how often it is drawn, so that their sum estimates the sum over
    all entities (Jean et al. 2015). The answer and the anchor, its hardest rival, always count once.

    Args:
        examples: every triple asked for its tail, and then every triple asked for its head.
        log_draws: for each negative, the log of how often it is expected among them.
    """
    anchor, asked, answer, negatives = examples
    for_head = jnp.repeat(jnp.array([False, True]), len(asked) // 2)
    relation = scorer.relation(table, asked, for_head)

    right, itself, scores = _scores(
        scorer, anchor.views, relation, for_head, answer.views, negatives.views, in_bfloat16
    )
    counted_apart = (negatives.ids == answer.ids[:, None]) | (negatives.ids == anchor.ids[:, None])
    others = scores - jnp.where(counted_apart, -_LEFT_OUT, log_draws)
    itself = jnp.where(anchor.ids == answer.ids, _LEFT_OUT, itself)
    highest = jax.lax.stop_gradient(jnp.maximum(others.max(1), jnp.maximum(right, itself)))
    total = jnp.exp(others - highest[:, None]).sum(1) + jnp.exp(right - highest) + jnp.exp(itself - highest)
    by_query = jnp.log(total) + highest - right
    # Each end is the anchor of one query, so over both of them twice the anchor stands for the two ends.
    loss = (by_query + _n3(settings.n3, scorer, relation, anchor, anchor)).reshape(2, -1).mean(0)
    if settings.relation_weight:
        (head, tail), relations = anchor.split(len(asked) // 2), asked[: len(asked) // 2]
        logits = scorer.over_relations(head.views, table, tail.views, False)
        if scorer.reciprocal:
            logits = (logits + scorer.over_relations(tail.views, table, head.views, True)) / 2
        loss += settings.relation_weight * optax.softmax_cross_entropy_with_integer_labels(logits, relations)
    return loss


def _scores(
    scorer: Scorer,
    anchors: Views,
    relation: Relation,
    for_head: jax.Array,
    answers: Views,
    negatives: Views,
    in_bfloat16: bool,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The `[queries]` scores of the answers and of the anchors themselves, and the `[queries, negatives]` others.

    All three come from factors of one precision. Distances stay in float32, where rounding would cancel badly.
    """
    if scorer.is_matrix_product and scorer.kind == "dot":
        queries = scorer.queries(anchors, relation, for_head)

        def paired(others: Views) -> jax.Array:
            return scorer.weigh([products.paired(queries[t.head], others[t.tail], in_bfloat16) for t in scorer.terms])

        by_term = [products.matmul(queries[t.head], negatives[t.tail], in_bfloat16, True) for t in scorer.terms]
        return paired(answers), paired(anchors), scorer.weigh(by_term)

    def for_one_query(anchor: Views, relation: Relation, for_head: jax.Array) -> jax.Array:
        return scorer.score(anchor, relation, negatives, for_head)

    if scorer.is_matrix_product:
        columns = {view: vectors.T for view, vectors in negatives.items()}
        crossed = scorer.against(scorer.queries(anchors, relation, for_head), columns)
    else:
        crossed = jax.vmap(for_one_query)(anchors, relation, for_head)
    return (
        scorer.score(anchors, relation, answers, for_head),
        scorer.score(anchors, relation, anchors, for_head),
        crossed,
    )


def _n3(weight: float, scorer: Scorer, relation: Relation, *ends: Encoded) -> jax.Array | float:
    """Σ |x|³ over the factors of a triple (Lacroix et al. 2018)."""
    if not weight:
        return 0.0
    factors = [end.views[view] for end in ends for view in scorer.views] + scorer.interaction.factors(relation)
    return weight * sum(_cubes(factor, scorer.interaction.is_complex) for factor in factors)


def _cubes(x: jax.Array, is_complex: bool) -> jax.Array:
    """Σ |x|³. Its gradient is 3 |x| x, which takes fewer kernels than differentiating a root would."""
    parts = x.reshape(*x.shape[:-1], 2 if is_complex else 1, -1)
    fixed = jax.lax.stop_gradient(parts)
    sizes = jnp.sqrt(sum(part**2 for part in jnp.unstack(fixed, axis=-2)))[..., None, :]
    return jnp.sum(sizes * fixed * (fixed + 3 * (parts - fixed)), (-2, -1))
