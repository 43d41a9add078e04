"""The evaluation protocol: the contents of `metrics.json`, and the choices made on validation."""

import dataclasses
from typing import Any

import numpy as np
from jax.sharding import Mesh

from mkge_jax.embedding.score import Params
from mkge_jax.errors import UserError
from mkge_jax.evaluation import metrics
from mkge_jax.graph import triples as sets
from mkge_jax.model.trained import MIXED_VIEWS, Model
from mkge_jax.retrieval import ranking
from mkge_jax.rules import links
from mkge_jax.rules.evidence import BARRING, LINKS, NEIGHBOURS, Evidence

MAX_VALIDATION = 5000
"""Triples that choices are made on. Larger splits are sampled."""
_MIXES = (0.5, 0.3, 0.7, 0.1, 0.9)


def evaluate(model: Model, split: str = "test", mesh: Mesh | None = None, ranker: str = "auto") -> dict[str, Any]:
    """Link and relation prediction on one split, as in `metrics.json`.

    Args:
        ranker: `portable` keeps a GPU from using the L1 kernel.
    """
    if split not in ("valid", "test"):
        raise UserError(f"--split={split} must be valid or test.")
    triples, train = model.splits[split], model.splits["train"]
    if not len(triples):
        raise UserError(f"The model's data has no {split} triples.")
    rank = ranking.Ranker(triples, model.known, mesh, ranker)
    by_view = {name: rank(model.view(name)) for name in model.view_names}
    filtered = by_view["default"].filtered
    slices = {"not_inverse": ~sets.reversed_in(train, triples), "unseen_entity": ~model.trained[triples[:, ::2]].all(1)}
    relations = {model.relations[r]: triples[:, 1] == r for r in np.unique(triples[:, 1])}
    return {
        "split": split,
        "triples": len(triples),
        "link_prediction": {name: _both(ranks) for name, ranks in by_view.items()},
        "relation_prediction": _both(ranking.rank_relations(model.view("default"), triples, model.known)),
        "per_relation": {
            label: {
                "triples": int(rows.sum()),
                "head": metrics.summarise(filtered[0, rows]),
                "tail": metrics.summarise(filtered[1, rows]),
            }
            for label, rows in relations.items()
        },
        "slices": {
            name: {"triples": int(rows.sum()), "filtered": metrics.summarise(filtered[:, rows])}
            for name, rows in slices.items()
        },
    }


def _both(ranks: ranking.Ranks) -> dict[str, metrics.Metrics | None]:
    return {"raw": metrics.summarise(ranks.raw), "filtered": metrics.summarise(ranks.filtered)}


class Validation:
    """Makes choices by the filtered ranks of the valid triples."""

    def __init__(self, valid: np.ndarray, known: np.ndarray, mesh: Mesh, ranker: str = "auto"):
        sample = np.random.default_rng(0).permutation(valid)[:MAX_VALIDATION]
        self._rank = ranking.Ranker(sample, known, mesh, ranker)

    def mrr(self, model: Model) -> float:
        return metrics.mrr(self._rank(model.view("default")).filtered)

    def calibrate(self, model: Model) -> Model:
        """Chooses the STR and SIR weights by mean rank, the paper's measure, and the evidence weights by MRR."""
        mix = {}
        for name in model.mix:
            ranks = [self._rank(model.mixed(MIXED_VIEWS[name], share)).filtered.mean() for share in _MIXES]
            mix[name] = _MIXES[int(np.argmin(ranks))]
        return dataclasses.replace(model, mix=mix, evidence=self._weighed(model.view("default")))

    def _weighed(self, params: Params) -> Evidence | None:
        """One weight at a time, changed only for a gain of more than one standard error."""
        if not (best := params.evidence):
            return None
        scores = np.mean(1 / self._rank(params).filtered, axis=0)
        steps = {BARRING: [1], LINKS: best.weights[LINKS] * np.array([1.5, 0.5, 0.25, 0]), NEIGHBOURS: [0.25, 0.5, 1]}
        for place, values in steps.items():
            base = links.with_neighbours(best) if place == NEIGHBOURS else best
            for value in values:
                tried = dataclasses.replace(base, weights=base.weights.copy())
                tried.weights[place] = value
                gains = np.mean(1 / self._rank(dataclasses.replace(params, evidence=tried)).filtered, axis=0) - scores
                if gains.mean() > gains.std() / np.sqrt(len(gains)):
                    best, scores = tried, scores + gains
        return best
