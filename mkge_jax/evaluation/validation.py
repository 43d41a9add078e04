"""The choices that the first stage makes by the filtered ranks of the valid triples."""

import dataclasses

import numpy as np
from jax.sharding import Mesh

from mkge_jax.embedding.score import Params
from mkge_jax.evaluation import metrics
from mkge_jax.graph import triples
from mkge_jax.model.trained import MIXED_VIEWS, Model
from mkge_jax.retrieval import ranking
from mkge_jax.rules.evidence import Evidence

MAX_TRIPLES = 1500
"""Triples that choices are made on. Larger splits are sampled."""
_HUB, _TRIPLES_PER_HUB = 2000, 20
"""Ranking a triple takes time for each link of its ends, so an entity with this many is in only so many triples."""
_MIXES = (0.5, 0.3, 0.7, 0.1, 0.9)
_RULE_FACTORS = (1.5, 0.5, 0.25, 0.0)


def sample(valid: np.ndarray, known: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(valid)
    is_hub, kept = np.bincount(known[:, ::2].ravel()) > _HUB, np.ones(len(shuffled), bool)
    for ends in (shuffled[:, 0], shuffled[:, 2]):
        at_hub = np.flatnonzero(is_hub[ends])
        for rows in triples.groups(ends[at_hub]):
            kept[at_hub[rows[_TRIPLES_PER_HUB:]]] = False
    return shuffled[kept][:MAX_TRIPLES]


class Validation:
    def __init__(self, valid: np.ndarray, known: np.ndarray, mesh: Mesh, ranker: str = "auto"):
        self._rank = ranking.Ranker(sample(valid, known), known, mesh, ranker)

    def mrr(self, params: Params, entities: int) -> float:
        return metrics.mrr(self._rank(params, entities).filtered)

    def mix(self, model: Model) -> dict[str, float]:
        """The STR and SIR weights with the best mean rank, the paper's measure."""
        chosen = {}
        for name in model.mix:
            ranks = [self._rank(model.mixed(MIXED_VIEWS[name], share)).filtered.mean() for share in _MIXES]
            chosen[name] = _MIXES[int(np.argmin(ranks))]
        return chosen

    def weighed(self, vectors: Params, evidence: Evidence) -> Evidence:
        """The rules with their bonus scaled, but only for a gain in MRR of more than one standard error."""

        def reciprocal_ranks(tried: Evidence) -> np.ndarray:
            return np.mean(1 / self._rank(dataclasses.replace(vectors, evidence=tried)).filtered, axis=0)

        best, record = evidence, reciprocal_ranks(evidence)
        for factor in _RULE_FACTORS:
            tried = Evidence(evidence.rules._replace(bonus=evidence.rules.bonus * np.float32(factor)), evidence.links)
            gains = reciprocal_ranks(tried) - record
            if gains.mean() > gains.std() / np.sqrt(len(gains)):
                best, record = tried, record + gains
            elif factor < 1:  # Still less would not help either.
                break
        return best
