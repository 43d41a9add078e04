"""How likely each fact is to be wrong, by evidence that leaves the fact out."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from scipy import special

from mkge_jax import parallel
from mkge_jax.cleaning import planting, traits
from mkge_jax.cleaning.classifier import FOLDS, WRONG_SHARE, Classifier, Examples
from mkge_jax.cleaning.peers import Peers, UsualVotes
from mkge_jax.cleaning.routes import Routes, UsualRoutes
from mkge_jax.graph import triples
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs

_PLANTED, _MOST_ROUNDS = 25_000, 80
_SAMPLED_PER_RELATION, _SAMPLED_FOR_AXES, _AT_ONCE, _WIDTH = 400, 5000, 8192, 96


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """Some facts, ready to be counted."""

    routes: Routes
    peers: Peers


class Judge:
    """
    Args:
        spaces: the frozen features of the entities' text and pictures.

    Attributes:
        evidence: all the graph's facts.
        sample: some of each relation, which show what is usual for it.
    """

    def __init__(self, graph: Graph, text_links: np.ndarray, spaces: Mapping[str, Inputs]):
        self._graph, self._text_links, self.given = graph, text_links, traits.Given.of(graph)
        self._spaces = {name: _reduced(own) for name, own in spaces.items() if own.present.sum() > 1}
        rng, facts = np.random.default_rng(0), graph.triples
        self.evidence = self.evidence_of(facts)
        shuffled = rng.permutation(facts)
        shuffled = shuffled[shuffled[:, 1].argsort(kind="stable")]
        self.sample = shuffled[triples.place_in_run(shuffled[:, 1]) < _SAMPLED_PER_RELATION]
        self.usual_routes = UsualRoutes(self.evidence.routes, self.sample)
        self.usual_votes = UsualVotes(self.evidence.peers, triples.by_role(self.sample, len(graph.relations)))
        self._classifier = self._fitted(rng)

    def evidence_of(self, facts: np.ndarray) -> Evidence:
        routes = Routes(facts, self._text_links, len(self._graph.entities), len(self._graph.relations))
        return Evidence(routes, Peers(routes.facts, self.given, self._spaces))

    def is_sampled(self, rows: np.ndarray) -> np.ndarray:
        return triples.contains(self.sample, rows)

    def _fitted(self, rng: np.random.Generator) -> Classifier | None:
        """Each round plants a few wrong facts in a copy of the graph, and describes them and some stated ones."""
        facts, parts = self.evidence.routes.facts, []
        count = min(int(WRONG_SHARE * len(facts.triples)) + 1, _PLANTED)
        pairs = np.sort(facts.triples[:, ::2])
        for _ in range(min(-(-_PLANTED // count), _MOST_ROUNDS)):
            wrong, is_kept = planting.planted(facts, count, rng)
            is_only, is_dropped = planting.strangers(facts, rng)
            is_kept &= ~is_dropped
            # A fact whose inverse we have dropped would teach that such gaps are usual.
            is_shown = is_kept & ~triples.contains(np.sort(facts.triples[is_dropped, ::2]), pairs)
            stated = [
                rng.permutation(facts.triples[is_shown & own])[:most]
                for own, most in ((True, 2 * count), (is_only, count // 4 + 1))
            ]
            evidence = self.evidence_of(np.concatenate([facts.triples[is_kept], wrong]))
            examples = self._examples(evidence, np.concatenate([wrong, *stated]))
            examples.fold[: len(wrong)] = -1
            parts.append(examples)
        examples = Examples(*map(np.concatenate, zip(*parts, strict=True)))
        folds = set(examples.fold.tolist())
        return Classifier(examples, facts.relations, rng) if -1 in folds and len(folds) > 2 else None

    def _examples(self, evidence: Evidence, rows: np.ndarray) -> Examples:
        is_sampled, count = self.is_sampled(rows), len(rows)
        features = self.usual_routes.judge(evidence.routes, rows, is_sampled)[0]
        sides = triples.by_role(rows, len(self._graph.relations))
        for both in self.usual_votes.features(evidence.peers, sides, np.tile(is_sampled, 2)):
            features += [both[:count], both[count:]]
        features += [np.vecdot(space.values[rows[:, 0]], space.values[rows[:, 2]]) for space in self._spaces.values()]
        features.append(rows[:, 0] == rows[:, 2])
        return Examples(np.stack(features, 1, dtype=np.float32), rows[:, 1], rows[:, ::2].sum(1) % FOLDS)

    def log_odds(self, rows: np.ndarray, evidence: Evidence | None = None) -> np.ndarray:
        """That each triple is wrong, were it stated."""
        result = np.full(len(rows), special.logit(WRONG_SHARE))
        order = np.lexsort((rows[:, 2], rows[:, 1]))

        def judge(start: int) -> None:
            if self._classifier:
                part = order[start : start + _AT_ONCE]
                result[part] = self._classifier.log_odds(self._examples(evidence or self.evidence, rows[part]))

        parallel.each(judge, range(0, len(rows), _AT_ONCE))
        return result


def _reduced(inputs: Inputs) -> Inputs:
    """Unit vectors along the main axes."""
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(inputs.present))[:_SAMPLED_FOR_AXES]
    sample = inputs.values[chosen].astype(np.float32)
    mean = sample.mean(0)
    axes = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, -_WIDTH:]
    values = inputs.values @ axes - mean @ axes
    return Inputs(values * (inputs.present / np.maximum(np.linalg.norm(values, axis=1), 1e-9))[:, None], inputs.present)
