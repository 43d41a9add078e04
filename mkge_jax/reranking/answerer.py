"""The one path from a query to its answers: retrieve candidates, then rerank them.

Evaluation, `predict`, the report and the fitting of the second stage all take it.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax import parallel
from mkge_jax.backend import jax
from mkge_jax.embedding.score import Params
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.reranking import features as pair
from mkge_jax.reranking import network, numbers, ridge
from mkge_jax.reranking.affinity import Affinities
from mkge_jax.reranking.comparisons import Comparisons
from mkge_jax.reranking.features import Features, Shortlist
from mkge_jax.reranking.stage import SecondStage
from mkge_jax.retrieval.candidates import Queries, Retriever, Space, top_of_each
from mkge_jax.rules.evidence import BARRED, Matches
from mkge_jax.rules.one_step import worth
from mkge_jax.rules.paths import Paths, Walker

SHORTLIST, SHORTLIST_WITHOUT_STAGE = 100, 16
LIKELY = 0.5
VERDICT = "verdict: log probability"
RULE_WEIGHT, _LIFT_WEIGHT, _MISFIT = 1.4, 3.0, -6.0
_NEWCOMER, _NEW_SHARE, _MANY_NEWCOMERS = 1.5, 0.15, 100
_FLOOR_POWER = 3
_PROMISED_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Knowledge:
    """What answers are drawn from, besides the first stage's vectors.

    Attributes:
        stated: the triples that count as evidence.
        content: `[entities, dim]`: the fused vectors less their structure, if they have both.
        numbers: `[entities, attributes]`, with NaN for a missing value.
        likenesses: by space, the vectors that it was made from.
    """

    stated: np.ndarray
    kinds: Sequence[str]
    spaces: Mapping[str, Space]
    content: np.ndarray | None
    numbers: np.ndarray
    likenesses: Mapping[str, Inputs]


class Ranking(NamedTuple):
    """The answers to a batch of queries.

    Attributes:
        scores: `[queries, entities]`: the final order. With a second stage, stated answers are above 0, the shortlist
            has its log probabilities, and all others lie below those. Without one, these are `score_fn`'s.
        prior: `[queries, places]`: what the shortlist was chosen by, less the best.
        matches: the links behind the answers, if there are rules; `walked` has the longer paths.
    """

    scores: np.ndarray
    shortlist: Shortlist
    prior: np.ndarray
    features: Features
    matches: Matches | None = None
    walked: Sequence[Paths] = ()


def _penalty(affinities: Affinities, newcomer_bonus: np.ndarray, role: int) -> np.ndarray:
    """`[entities]`: what each gains or loses, before any query, as a holder of this role."""
    affinity = affinities.of(role)
    return _LIFT_WEIGHT * np.minimum(affinity.lift, 0) * (affinity.answers == 0) + newcomer_bonus


class Answerer:
    """Prepared once, for any number of queries. `params.evidence` must hold the links of `knowledge.stated`."""

    def __init__(self, params: Params, knowledge: Knowledge, stage: SecondStage | None):
        self.knowledge, self.stage, self.evidence = knowledge, stage, params.evidence
        self.retriever = Retriever(params, knowledge.spaces)
        sizes = params.entity_count, params.relation_count
        self.facts = params.evidence.links.stated if params.evidence else Facts(knowledge.stated, *sizes)
        self.affinities = Affinities(self.facts, knowledge.kinds)
        # An entity gains nothing by having no facts, and where a great many such compete, each loses.
        self.is_new = is_new = self.facts.degree == 0
        room = min(_NEW_SHARE * max((~is_new).sum(), 20) / max(is_new.sum(), 1), 1)
        self._newcomer_bonus = is_new * np.float32(min(_NEWCOMER + np.log(room), 0))
        self._penalty = self.affinities.cached(functools.partial(_penalty, self.affinities, self._newcomer_bonus))
        if stage and params.evidence:
            walker = functools.partial(Walker, params.evidence.links, int(stage.paths.types), stage.paths)
            prepared_walker = parallel.meanwhile(walker)
            self.numbers = numbers.with_neighbours(params.evidence.links.facts, knowledge.numbers)
            self._comparisons = Comparisons(self.retriever, knowledge.spaces, knowledge.content, self.facts)
            self._classifiers = {
                name: ridge.Classifier(own, knowledge.likenesses[name], self.facts)
                for name, own in stage.ridges.items()
            }
            self._walker = prepared_walker()

    def with_stage(self, stage: SecondStage) -> "Answerer":
        """The same preparations, for a stage that differs only in what it learned from validation."""
        assert self.stage
        changed, stage = object.__new__(Answerer), dataclasses.replace(stage, ridges=self.stage.ridges)
        changed.__dict__ = {name: value for name, value in vars(self).items() if name != "_networks"} | {"stage": stage}
        return changed

    def has_many_newcomers(self, hidden: np.ndarray) -> bool:
        """Whether these triples show what becomes of entities without stated facts."""
        return int(self.is_new[hidden[:, ::2]].any(1).sum()) >= _MANY_NEWCOMERS

    def is_tested_by(self, hidden: np.ndarray) -> np.ndarray:
        """`bool[entities]`. A split with few new entities says nothing about the new entities that it lacks."""
        return ~self.is_new | triples.occurring(hidden, self.facts.entities) | self.has_many_newcomers(hidden)

    def batches(self, queries: Queries, size: int = 0) -> Iterator[np.ndarray]:
        """Places in `queries`, `size` at a time or as many as `rank` takes, and those of one role together."""
        order = np.argsort(queries.roles, kind="stable")
        count = -(-len(order) // (size or self.retriever.batch_size))
        yield from np.array_split(order, count) if count else ()  # Even sizes need only one program.

    def rank(self, queries: Queries, asked: np.ndarray | None = None, folds: np.ndarray | None = None) -> Ranking:
        """
        Args:
            asked: for each query, a candidate whose features are wanted even if it is not among the best.
            folds: for validation queries, the network that has not seen them.
        """
        ranking = self.judge(queries, asked, folds)
        if self.stage:
            floors = self._floors(ranking, self.stage)
            self._write(ranking.scores, ranking.shortlist, np.maximum(ranking.features[VERDICT], floors))
        return ranking

    def retrieve(self, queries: Queries, asked: np.ndarray | None = None) -> Ranking:
        """The shortlists and their features. The scores are still the priors."""
        scored = self.retriever(queries)
        matches = self.evidence.matches(*queries) if self.evidence else None
        walked = self._walker.walk(*queries) if self.stage and matches else []
        pulled, normaliser = scored.fetched(len(queries.anchors))
        scores = self._priors(queries, pulled, matches, walked)
        shortlist = self._shortlist(queries, scores, asked)
        compared = self._comparisons.started(shortlist, scored) if self.stage and matches else None

        prior = shortlist.values(scores)
        prior = np.maximum(prior - shortlist.best(prior), 2 * BARRED)
        features = {"prior: gap": prior, "prior: log softmax": shortlist.log_softmax(prior)}
        features |= pair.of_counts(shortlist, self.facts, self.affinities)
        score = shortlist.values(pulled)
        if self.stage and matches and compared:
            place_of = pair.Cells.places(shortlist, self.facts.entities)
            features |= pair.of_links(shortlist, place_of, matches, self.facts.roles)
            features |= pair.of_paths(shortlist, place_of, walked)
            if self.stage.differences:
                features |= pair.of_numbers(shortlist, self.stage.differences, self.numbers)
            for name, classifier in self._classifiers.items():
                features |= classifier.features(name, shortlist)
            features |= compared()
            features["prior: pull"] = score - features["vectors: score"] + self._newcomer_bonus[shortlist.candidates]
            score = features["vectors: score"]
        features |= pair.of_vectors(shortlist, score, normaliser)
        return Ranking(scores, shortlist, prior, features, matches, walked)

    def glance(self, queries: Queries, answers: np.ndarray) -> tuple[Features, np.ndarray]:
        """For one answer to each query, the features that need no look at its rivals, and its `least_confidence`."""
        assert self.evidence
        alone = Shortlist(queries, answers[:, None], np.zeros((len(answers), 1), bool))
        matches, place_of = self.evidence.matches(*queries), pair.Cells.places(alone, self.facts.entities)
        features = pair.of_counts(alone, self.facts, self.affinities) | self._comparisons.of_pairs(queries, answers)
        features |= pair.of_links(alone, place_of, matches, self.facts.roles)
        return features, self.least_confidence(alone, matches)[:, 0]

    def _priors(
        self, queries: Queries, pulled: np.ndarray, matches: Matches | None, walked: Sequence[Paths]
    ) -> np.ndarray:
        """The pulled scores, raised by rules, and with a second stage lowered for a candidate of the wrong kind."""
        if not (self.evidence and matches):
            return pulled.copy()
        if not self.stage:
            priors, (query, candidate, bonus) = pulled.copy(), self.evidence.best(matches, *queries)
            priors[query, candidate] += bonus
            return priors
        priors = np.empty_like(pulled)
        for rows in triples.groups(queries.roles):
            penalty = self._penalty(int(self.facts.opposite(queries.roles[rows[0]])))
            for query in rows:
                np.add(pulled[query], penalty, out=priors[query])
        cell, _, support = self._supported(matches, walked)
        summed = np.zeros(priors.size, np.float32)
        np.add.at(summed, cell, support)
        priors.reshape(-1)[cell] += RULE_WEIGHT * worth(summed[cell])
        priors[np.arange(len(priors)), queries.anchors] += self.evidence.loop_bonus[queries.roles]
        return priors

    def _supported(self, matches: Matches, walked: Sequence[Paths]) -> tuple[np.ndarray, ...]:
        """For each link and path: `query · entities + candidate`, its rule's confidence, and that as it is weighed."""
        ends = [(matches.query, matches.candidate), *((paths.query, paths.end) for paths in walked)]
        cell = np.concatenate([query * self.facts.entities + candidate for query, candidate in ends])
        confidence = np.concatenate([matches.confidence, *(paths.confidence for paths in walked)])
        support = np.concatenate([matches.confidence, *(paths.confidence * np.sqrt(paths.weight) for paths in walked)])
        return cell, confidence, support

    def promise(self, queries: Queries, longest: int) -> np.ndarray:
        """How likely each query is to have a confident new answer, in no unit. It needs no vectors.

        It goes by the best rule, of up to `longest` steps, that points to one, and by the anchor's need.
        """
        best = np.zeros(len(queries.anchors), np.float32)

        def of_batch(rows: np.ndarray) -> None:
            assert self.evidence
            part = queries.select(rows)
            walked = self._walker.walk(*part, longest) if self.stage else []
            cell, confidence, _ = self._supported(self.evidence.matches(*part), walked)
            query, candidate = np.divmod(cell[confidence > 0.01], self.facts.entities)
            is_new = ~self.facts.contains(part.anchors[query], part.roles[query], candidate)
            np.maximum.at(best, rows[query[is_new]], confidence[confidence > 0.01][is_new])

        if self.evidence:
            parallel.each(of_batch, self.batches(queries, _PROMISED_AT_ONCE))
        for rows in triples.groups(queries.roles):
            need = self.affinities.of(int(queries.roles[rows[0]])).need[queries.anchors[rows]]
            best[rows] = (best[rows] + 0.03) * np.sqrt(np.minimum(need, 1) + 0.01)
        return best

    def _shortlist(self, queries: Queries, scores: np.ndarray, asked: np.ndarray | None) -> Shortlist:
        """Stated answers are no suggestions, so they take no place. Nor does the anchor, unless loops are usual."""
        size = SHORTLIST if self.stage else SHORTLIST_WITHOUT_STAGE
        candidates, listed = np.zeros((len(scores), size + 1), np.int32), np.zeros((len(scores), size + 1), bool)
        query, answer = self.facts.answers(*queries).pairs()
        loopless = np.flatnonzero(~self.facts.usual_loops[queries.roles])
        left_out = np.concatenate([query, loopless]), np.concatenate([answer, queries.anchors[loopless]])
        kept, scores[left_out] = scores[left_out], -np.inf
        query, best = top_of_each(scores, size)
        places = query, triples.place_in_run(query)
        candidates[places], listed[places] = best, True
        scores[left_out] = kept
        if asked is not None:
            candidates[:, -1] = asked
        return Shortlist(queries, candidates, listed)

    def lists(self, ranking: Ranking, names: Sequence[str]) -> network.Lists:
        for_head, relation = np.divmod(ranking.shortlist.queries.roles, self.facts.relations)
        stacked = pair.stacked(ranking.features, list(names), ranking.prior.shape)
        return network.Lists(stacked, ranking.prior, ranking.shortlist.listed, relation.astype(np.int32), for_head > 0)

    @functools.cached_property
    def _networks(self) -> tuple[network.Weights, network.Weights | None]:
        assert self.stage
        return jax.device_put((self.stage.networks, self.stage.newcomer_networks))

    def logits(self, shortlist: Shortlist, lists: network.Lists, folds: np.ndarray | None = None) -> np.ndarray:
        """`[queries, places]`, from the networks. Those for new entities rank only the pairs that have one."""
        count, padded = len(lists.prior), jax.tree.map(self.retriever.padded, lists)

        def by(weights: network.Weights) -> np.ndarray:
            by_fold = np.asarray(network.logits(weights, padded))[:, :count]
            return by_fold.mean(0) if folds is None else by_fold[folds, np.arange(count)]

        usual, for_newcomers = self._networks
        logits, anchor_is_new, is_new = (
            by(usual),
            self.is_new[shortlist.queries.anchors, None],
            self.is_new[shortlist.candidates],
        )
        assert self.stage
        if not (for_newcomers and (anchor_is_new.any() or is_new.any())):
            return logits + is_new * self.stage.newcomer_odds
        rehearsed, others = by(for_newcomers), shortlist._replace(listed=shortlist.listed & ~is_new)
        # The two sets of networks agree on the total of the other candidates.
        shift = (logits - others.log_softmax(logits)) - (rehearsed - others.log_softmax(rehearsed))
        return np.where(anchor_is_new | is_new, rehearsed + shift + is_new * self.stage.newcomer_odds, logits)

    def judge(self, queries: Queries, asked: np.ndarray | None = None, folds: np.ndarray | None = None) -> Ranking:
        """`rank`, for those who need only the features and the verdict on the shortlist. The scores stay priors."""
        ranking = self.retrieve(queries, asked)
        shortlist, logits = ranking.shortlist, ranking.prior
        if self.stage:
            if self.stage.networks:
                logits = self.logits(shortlist, self.lists(ranking, self.stage.features), folds)
            else:
                logits = self._by_fixed_weights(ranking)
            logits = logits + np.float32(_MISFIT) * ranking.features["kind: misfit"]
        verdict = {VERDICT: shortlist.log_softmax(logits), "verdict: logit": logits}
        return ranking._replace(features=ranking.features | verdict)

    def _by_fixed_weights(self, ranking: Ranking) -> np.ndarray:
        """The prior, lowered for a candidate that is unlikely to lack such a fact, as when it has the only one.

        Likeness to the anchor widens the shortlist, but only the networks could tell when it matters, so it goes.
        """
        roles = self.facts.opposite(ranking.shortlist.queries.roles)
        need = self.affinities.at(roles, ranking.shortlist.candidates).need
        return ranking.prior - ranking.features["prior: pull"] + np.log(need.clip(0.01, 1))

    def _unconfirmed(self, shortlist: Shortlist, matches: Matches | None, trust: np.ndarray) -> np.ndarray:
        """`[queries, places]`: the best confidence, times its rule's `trust`, among the rules that are likely."""
        if matches is None or not np.any((matches.confidence >= LIKELY) & (trust[matches.rule] > 0)):
            return np.zeros(shortlist.candidates.shape, np.float32)
        rows = np.flatnonzero(matches.confidence >= LIKELY)
        place_of = pair.Cells.places(shortlist, self.facts.entities)
        cells = pair.Cells(shortlist, place_of, matches.query[rows], matches.candidate[rows])
        return cells.max((matches.confidence[rows] * trust[matches.rule[rows]])[cells.rows])

    def least_confidence(self, shortlist: Shortlist, matches: Matches | None) -> np.ndarray:
        """`[queries, places]`: the confidence that training triples vouch for where validation has no example."""
        if not self.stage:
            return np.zeros(shortlist.candidates.shape, np.float32)
        return self._unconfirmed(shortlist, matches, self.stage.unconfirmed)

    def _floors(self, ranking: Ranking, stage: SecondStage) -> np.ndarray:
        """The least log probability of each candidate. Several such candidates share it, as answers do."""
        confidence = self._unconfirmed(ranking.shortlist, ranking.matches, stage.unconfirmed > 0)
        rivals = np.maximum(np.sum((confidence > 0) & ranking.shortlist.listed, axis=1, keepdims=True), 1)
        return np.log(confidence**_FLOOR_POWER / rivals, where=confidence > 0, out=np.full(confidence.shape, -np.inf))

    def _write(self, scores: np.ndarray, shortlist: Shortlist, log_probabilities: np.ndarray) -> None:
        """Shifts all priors to below the shortlist, keeping their order, and lifts the stated answers above it."""
        stated = self.facts.answers(*shortlist.queries).pairs()
        priors = shortlist.values(scores)
        above_best = scores[stated] - shortlist.best(priors)[stated[0], 0]
        ceiling = -shortlist.best(-log_probabilities) - 1
        scores += (ceiling + shortlist.best(-priors)).astype(np.float32)
        itself = np.arange(len(scores)), shortlist.queries.anchors
        scores[itself] = np.minimum(scores[itself], ceiling[:, 0] + BARRED)
        query, place = np.nonzero(shortlist.listed)
        scores[query, shortlist.candidates[query, place]] = log_probabilities[query, place]
        scores[stated] = 1 + np.logaddexp(0, above_best)
