"""The third step of a query: the verdict on its shortlist. `judge` takes all three."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import network
from mkge_jax.reranking.features import Described
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.retrieve import NOT_COUNTED, Counted, Retrieved, retrieve
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.reranking.stage import Reranker
from mkge_jax.retrieval import scan


class Ranking(NamedTuple):
    """The verdict on a batch of shortlists. `logits` and `log_probability` are `[queries, places]`."""

    retrieved: Retrieved
    features: Described
    logits: np.ndarray
    log_probability: np.ndarray

    @property
    def shortlist(self) -> Shortlist:
        return self.retrieved.shortlist

    @property
    def pairs(self) -> Pairs:
        return self.features.pairs


def judge(
    index: Index,
    reranker: Reranker | None,
    queries: Queries,
    asked: np.ndarray | None = None,
    folds: np.ndarray | None = None,
    counted: Counted = NOT_COUNTED,
) -> Ranking:
    """Retrieves, describes and reranks one of `index.batches`. `retrieve` explains `asked` and `counted`.

    Args:
        folds: for validation queries, the network that has not seen them.
    """
    retrieved = retrieve(index, queries, asked, counted)
    features = Described(Pairs.of(index, retrieved))
    pairs, logits = features.pairs, features.pairs.gap
    if index.mined:
        logits = (
            by_networks(reranker, pairs, lists(features, reranker.features), folds)
            if reranker
            else _by_fixed_weights(pairs)
        )
        logits = logits - np.float32(index.settings.misfit_penalty) * pairs.of_candidate.is_misfit
    return Ranking(retrieved, features, logits, retrieved.shortlist.log_softmax(logits))


def lists(features: Described, names: Sequence[str]) -> network.Lists:
    pairs = features.pairs
    for_head, relation = np.divmod(pairs.shortlist.queries.roles, pairs.index.facts.relations)
    return network.Lists(
        features.stacked(names), pairs.gap, pairs.shortlist.listed, relation.astype(np.int32), for_head > 0
    )


def by_networks(reranker: Reranker, pairs: Pairs, lists: network.Lists, folds: np.ndarray | None = None) -> np.ndarray:
    """`[queries, places]` logits. The networks for new entities rank only the pairs that have one."""
    count, shortlist = len(lists.prior), pairs.shortlist
    padded = jax.tree.map(functools.partial(scan.padded, size=pairs.index.blocks.size_for(count)), lists)

    def by(weights: network.Weights) -> np.ndarray:
        by_fold = np.asarray(network.logits(weights, padded))[:, :count]
        return by_fold.mean(0) if folds is None else by_fold[folds, np.arange(count)]

    usual, for_newcomers = reranker.on_device
    logits, is_new = by(usual), pairs.index.is_new[pairs.candidates]
    has_newcomer = is_new | pairs.index.is_new[pairs.anchors]
    if for_newcomers and has_newcomer.any():
        simulated, others = by(for_newcomers), shortlist._replace(listed=shortlist.listed & ~is_new)
        # The two sets of networks agree on the total of the other candidates.
        shift = (logits - others.log_softmax(logits)) - (simulated - others.log_softmax(simulated))
        logits = np.where(has_newcomer, simulated + shift, logits)
    return logits + is_new * reranker.newcomer_odds


def _by_fixed_weights(pairs: Pairs) -> np.ndarray:
    """The prior, lowered for a candidate that is unlikely to lack such a fact, as when it has the only one.

    Likeness to the anchor widens the shortlist, but only the networks could tell when it matters, so it goes.
    """
    need = pairs.index.affinities.need(pairs.opposite[:, 0], pairs.candidates)
    return pairs.gap - pairs.pull + np.log(need.clip(0.01, 1))
