"""The losses, one value for each triple. The step adds them up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from mkge_jax.config import Config
from mkge_jax.embedding import similarity
from mkge_jax.embedding.interactions import Relation
from mkge_jax.embedding.scorer import Scorer, Views


class Encoded(NamedTuple):
    """Entities of a batch. `present` says which views are their own and not stand-ins."""

    ids: jax.Array
    views: Views
    present: Views
    log_draws: jax.Array
    """Softmax: the log of how often the entity is expected among the rivals."""

    def slice(self, start: int, stop: int) -> "Encoded":
        return jax.tree.map(lambda array: array[start:stop], self)


class Corruption(NamedTuple):
    """What replaces a part of each triple, and whether a replacement exists."""

    for_head: jax.Array
    has_entity: jax.Array
    relation: jax.Array
    has_relation: jax.Array


def margin(
    config: Config,
    table: Relation,
    relations: jax.Array,
    anchor: Encoded,
    answer: Encoded,
    wrong: Encoded,
    corruption: Corruption,
) -> jax.Array:
    """Equation 13: [γ + f(right) − f(wrong)]₊, for each term or for their sum.

    The anchor is the end that stays. A term counts only if every entity in it has the view.
    """
    scorer, for_head = Scorer.of(config), corruption.for_head
    relation = scorer.relation(table, relations, for_head)
    right = scorer.by_term(anchor.views, relation, answer.views, for_head)

    def hinge(relation: Relation, other: Encoded) -> jax.Array:
        rivals = scorer.by_term(anchor.views, relation, other.views, for_head)
        counted = [anchor.present[t.head] & answer.present[t.tail] & other.present[t.tail] for t in scorer.terms]
        gaps = [rival - true for rival, true in zip(rivals, right, strict=True)]
        if config.loss == "joint_margin":
            return jax.nn.relu(config.margin + scorer.weigh([c * gap for c, gap in zip(counted, gaps, strict=True)]))
        return scorer.weigh([c * jax.nn.relu(config.margin + gap) for c, gap in zip(counted, gaps, strict=True)])

    loss = corruption.has_entity * hinge(relation, wrong)
    if config.relation_weight:
        other_relation = scorer.relation(table, corruption.relation, for_head)
        loss += config.relation_weight * corruption.has_relation * hinge(other_relation, answer)
    return loss + _n3(config, anchor, relation, answer)


def softmax(
    config: Config, table: Relation, relations: jax.Array, head: Encoded, tail: Encoded, rivals: Encoded
) -> jax.Array:
    """Cross-entropy of the tail and of the head, averaged, and of the relation as a side loss.

    Each rival is weighed by the inverse of how often it is drawn, so that their sum estimates the sum over
    all entities (Jean et al. 2015). The answer and the anchor, its hardest rival, always count once.
    """
    scorer = Scorer.of(config)
    for_head = jnp.repeat(jnp.array([False, True]), len(relations))
    anchor, answer = (jax.tree.map(lambda *x: jnp.concatenate(x), *pair) for pair in ((head, tail), (tail, head)))
    relation = scorer.relation(table, jnp.tile(relations, 2), for_head)
    if scorer.interaction.project or scorer.kind in ("l1", "modulus"):
        scores = jax.vmap(lambda a, r, h: scorer.score(a, r, rivals.views, h))(anchor.views, relation, for_head)
    else:
        columns = {view: x.T for view, x in rivals.views.items()}
        scores = scorer.against(scorer.queries(anchor.views, relation, for_head), columns, None)
    counted_apart = (rivals.ids == answer.ids[:, None]) | (rivals.ids == anchor.ids[:, None])
    others = jax.nn.logsumexp(jnp.where(counted_apart, -1e9, scores - rivals.log_draws), axis=1)
    right = scorer.score(anchor.views, relation, answer.views, for_head)
    itself = jnp.where(anchor.ids == answer.ids, -1e9, scorer.score(anchor.views, relation, anchor.views, for_head))
    loss = jax.nn.logsumexp(jnp.stack([right, itself, others]), axis=0) - right + _n3(config, anchor, relation, answer)
    loss = loss.reshape(2, -1).mean(0)
    if config.relation_weight:
        logits = scorer.over_relations(head.views, table, tail.views, False)
        if config.reciprocal:
            logits = (logits + scorer.over_relations(tail.views, table, head.views, True)) / 2
        loss += config.relation_weight * optax.softmax_cross_entropy_with_integer_labels(logits, relations)
    return loss


def _n3(config: Config, anchor: Encoded, relation: Relation, answer: Encoded) -> jax.Array | float:
    """Σ |x|³ over the factors of a triple (Lacroix et al. 2018)."""
    if not config.n3:
        return 0.0
    scorer = Scorer.of(config)
    factors = [end.views[view] for end in (anchor, answer) for view in scorer.views]
    factors += [relation["vector"]] if "vector" in relation else []
    size = similarity.moduli if scorer.interaction.is_complex else jnp.abs
    return config.n3 * sum(jnp.sum(size(factor) ** 3, -1) for factor in factors)
