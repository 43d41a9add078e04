"""The third step of a query: the verdict on its shortlist. `judge` takes all three."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from mkge_jax import hardware
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import network
from mkge_jax.reranking.features import Described
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.pairs import Pairs
from mkge_jax.reranking.retrieve import NOT_COUNTED, Counted, Retrieved, retrieve
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.reranking.stage import Reranker
from mkge_jax.retrieval import scan
from mkge_jax.retrieval.tables import Blocks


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
        reranker: None without a second stage.
        folds: for validation queries, the network that has not seen them.
    """
    retrieved = retrieve(index, queries, asked, counted)
    features = Described(Pairs.of(index, retrieved))
    pairs, logits = features.pairs, features.pairs.gap
    if reranker:
        logits = _by_networks(reranker, lists(features, reranker.features), index.blocks, folds)
        logits = logits - np.float32(index.settings.misfit_penalty) * pairs.of_candidate.is_misfit
    return Ranking(retrieved, features, logits, retrieved.shortlist.log_softmax(logits))


def lists(features: Described, names: Sequence[str]) -> network.Lists:
    pairs, is_new = features.pairs, features.pairs.index.is_new
    (anchors, roles), candidates, listed = pairs.shortlist
    for_head, relation = np.divmod(roles.astype(np.int32), pairs.index.facts.relations)
    return network.Lists(
        features.stacked(names), pairs.gap, listed, is_new[candidates], is_new[anchors], relation, for_head > 0
    )


def _by_networks(reranker: Reranker, lists: network.Lists, blocks: Blocks, folds: np.ndarray | None) -> np.ndarray:
    count, networks = len(lists.prior), len(reranker.networks["prior"])
    shares = np.full((count, networks), 1 / networks) if folds is None else np.eye(networks)[folds % networks]
    pad = functools.partial(scan.padded, size=blocks.size_for(count))
    lists, shares = jax.tree.map(pad, (lists, shares.astype(np.float32)))
    return np.asarray(hardware.compiled(network.logits, blocks.effort)(reranker.on_device, lists, shares.T))[:count]
