"""Ranks in the final order, which `predict` gives, and in the order of the simplest baseline."""

import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import triples
from mkge_jax.model.trained import Model
from mkge_jax.reranking import order
from mkge_jax.reranking.held_out import fold_of
from mkge_jax.reranking.index import Index
from mkge_jax.retrieval import ranking
from mkge_jax.retrieval.ranking import Ranks
from mkge_jax.retrieval.scan import half_places


def ranks(model: Model, asked: np.ndarray, was_fitted_on: bool = False, index: Index | None = None) -> Ranks:
    """Each `float64[2, triples]`: the heads' ranks, then the tails'. The model must have a second stage.

    With `was_fitted_on`, each triple is ranked by the network that was fitted without it.
    """
    index, held_out = index or model.train_only_index, model.held_out_facts
    folds = np.tile(fold_of(asked), 2) * was_fitted_on

    def of_batch(part: ranking.Questions) -> tuple[np.ndarray, Ranks]:
        by_query = folds[part.rows[triples.run_starts(part.query)]] if was_fitted_on else None
        return part.rows, order.ranks(order.counted(index, model.reranker, part, held_out, by_query), part, held_out)

    batches = ranking.in_batches(index.blocks, index.most_roles, triples.by_role(asked, held_out.relations), folds)
    rows, found = parallel.joined(parallel.shared_out("Ranking", of_batch, batches))
    return Ranks(*(values[rows.argsort()] for values in found)).by_side()


def ranks_by_frequency(model: Model, asked: np.ndarray) -> Ranks:
    """The same if every query got the answers that its relation has most often in train."""
    stated = model.train_facts
    anchor, role, answer = triples.by_role(asked, stated.relations).T
    among_all, among_known = np.zeros((2, len(anchor)))

    def summed_places(rivals: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Counts take few values, so each value is compared once."""
        (values, of_rival), (distinct, of_threshold) = triples.numbered(rivals), triples.numbered(thresholds)
        return (half_places(values, distinct[:, None]) @ np.bincount(of_rival, minlength=len(values)))[of_threshold]

    for of_role in triples.groups(role):
        counts = stated.answer_counts(int(stated.opposite(role[of_role[0]])))
        among_all[of_role] = summed_places(counts, counts[answer[of_role]])
        known = [facts.answers(anchor[of_role], role[of_role]) for facts in (stated, model.held_out_facts)]
        for rows in triples.groups(anchor[of_role]):
            others = np.concatenate([part.values[part.start[rows[0]] :][: part.count[rows[0]]] for part in known])
            among_known[of_role[rows]] = summed_places(counts[others], counts[answer[of_role[rows]]])
    return Ranks.of(among_all, among_all - among_known).by_side()
