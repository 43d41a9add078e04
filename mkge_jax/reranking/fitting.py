"""Fitting the second stage and the confidence on the validation triples."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from mkge_jax import parallel
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking import calibrating, network, suggestions
from mkge_jax.reranking.answerer import LIKELY, VERDICT, Answerer
from mkge_jax.reranking.confidence import Calibration, Directions
from mkge_jax.reranking.stage import SecondStage
from mkge_jax.retrieval.candidates import Queries
from mkge_jax.rules import one_step
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import CROWDS, type_of

MAX_TRIPLES, LEAST_EXAMPLES = 20_000, 200
_TRIPLES_PER_QUERY = 50
_NEWCOMER_ODDS, _SAMPLED_QUERIES = -1.5, 1000
_WORTH_OVERRULING, _SPARSE_SHARE = 0.02, 0.05
_FAITH = 5.0
"""The number of suggestions that a rule's confidence among training triples is worth on validation."""


def fold_of(facts: np.ndarray) -> np.ndarray:
    """Each triple's fold. It depends only on the pair of entities, so a triple and its inverse fall together."""
    low, high = np.sort(facts[:, ::2].astype(np.uint64), axis=1).T
    mixed = (low * np.uint64(0x9E3779B97F4A7C15) + high) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(40)) % np.uint64(network.FOLDS)).astype(np.int32)


def unconfirmed(evidence: Evidence, valid: np.ndarray, least: float = LIKELY) -> np.ndarray:
    """See `SecondStage.unconfirmed`. The more suggestions validation denies, the less confidence is left.

    Args:
        least: rules below this confidence are not looked at.
    """
    links, rules = evidence.links, evidence.rules
    role, kind = rules.roles_and_kinds()
    trust = np.zeros(len(role), np.float32)
    hidden = Facts(valid, links.facts.entities, links.facts.relations)
    anchors, link_type = links.anchors(), type_of(links.kind)
    by_type = {int(link_type[rows[0]]): rows for rows in triples.groups(link_type)}
    is_likely = (rules.confidence.max(1) >= least) & (type_of(kind) != role)
    for first in triples.numbered(one_step.key(role, type_of(kind) * CROWDS)[is_likely])[0].tolist():
        own = np.flatnonzero((rules.keys >= first) & (rules.keys < first + CROWDS))
        rows = by_type.get(int(type_of(kind[own[0]])), np.zeros(0, int))
        suggested = anchors[rows], role[own[0]], links.other[rows]
        if not hidden.contains(*suggested).any():
            trust[own] = _FAITH / (_FAITH + np.sum(~links.stated.contains(*suggested)))
    return trust


def overruled(evidence: Evidence, valid: np.ndarray) -> Evidence:
    """For `--trust_split`: the rules with just the confidence that validation leaves them."""
    rules, left = evidence.rules, unconfirmed(evidence, valid, least=_WORTH_OVERRULING)
    confidence = np.where(left[:, None] > 0, rules.confidence * left[:, None], rules.confidence)
    return Evidence(
        rules._replace(confidence=confidence, bonus=rules.weight * one_step.worth(confidence)), evidence.links
    )


class Exercise(NamedTuple):
    """Hidden triples to learn from, and the answerer that has not seen them.

    Attributes:
        unlabelled: for each hidden triple, how many like it are in test, and so look false.
    """

    answerer: Answerer
    hidden: np.ndarray
    unlabelled: float = 0.0


def with_networks(stage: SecondStage, exercises: Sequence[Exercise], known: Facts, seed: int) -> SecondStage:
    """The stage with networks that have learned to put the hidden answers first, if there are enough of those.

    The first exercise is validation, and a second is the rehearsal for new entities.
    """
    names, lists, examples, is_rehearsed = gather(exercises, known)
    by_fold = np.bincount(examples.fold[~is_rehearsed], minlength=network.FOLDS)
    if by_fold.sum() < LEAST_EXAMPLES or by_fold.min() < LEAST_EXAMPLES // (2 * network.FOLDS):
        return stage
    networks, *for_newcomers = network.fit(lists, examples, is_rehearsed, known.relations, seed)
    stage = dataclasses.replace(
        stage, features=names, networks=networks, newcomer_networks=for_newcomers[0] if for_newcomers else None
    )
    return dataclasses.replace(
        stage, newcomer_odds=_newcomer_odds(exercises[0].answerer.with_stage(stage), exercises[0].hidden)
    )


def _newcomer_odds(answerer: Answerer, valid: np.ndarray) -> np.ndarray:
    """What takes back the networks' favour for a new entity as the answer.

    Rehearsed entities lack all their triples, and real ones may lack far fewer. A benchmark's new entities are listed
    only because valid or test names them, which gives away that they are answers. So the networks are held to
    valid's number of new answers, and to no more for each new entity than those with the fewest facts have.
    """
    asked = triples.by_role(valid, answerer.facts.relations)
    asked = np.random.default_rng(0).permutation(asked[~answerer.is_new[asked[:, 0]]])
    if not answerer.is_new[asked[:, 2]].any():
        return np.array(_NEWCOMER_ODDS if answerer.stage and answerer.stage.newcomer_networks else 0, np.float32)
    sample, shares = Queries(*asked[:_SAMPLED_QUERIES, :2].T), []
    for rows in answerer.batches(sample):
        ranking = answerer.judge(sample.select(rows))
        is_new = answerer.is_new[ranking.shortlist.candidates] & ranking.shortlist.listed
        shares.append(np.sum(np.exp(ranking.features[VERDICT]), axis=1, where=is_new))
    expected = np.concatenate(shares).mean() + 1e-9
    degree = answerer.facts.degree
    is_sparse = (degree > 0) & (degree <= max(np.quantile(degree[degree > 0], _SPARSE_SHARE), 1))
    as_if_sparse = (is_sparse[asked[:, 2]].sum() + 1) / is_sparse.sum() * answerer.is_new.sum()
    allowed = min(answerer.is_new[asked[:, 2]].sum(), as_if_sparse) / len(asked)
    return np.array(min(np.log(allowed / expected), 0), np.float32)


def gather(
    exercises: Sequence[Exercise], known: Facts
) -> tuple[list[str], network.Lists, network.Examples, np.ndarray]:
    """The features' names, the shortlists with a hidden answer, an example for each, and which are rehearsed."""
    names, lists, examples, is_rehearsed, count = list[str](), [], [], [], 0
    for number, exercise in enumerate(exercises):
        for names, own_lists, own_examples in _batches(exercise, known):  # noqa: B007
            lists.append(own_lists._replace(features=own_lists.features.astype(np.float16)))
            examples.append(own_examples._replace(query=count + own_examples.query))
            is_rehearsed.append(np.full(len(own_examples.query), number > 0))
            count += len(own_lists.prior)
    return names, parallel.joined(lists), parallel.joined(examples), np.concatenate(is_rehearsed)


def _batches(exercise: Exercise, known: Facts) -> Iterator[tuple[list[str], network.Lists, network.Examples]]:
    answerer, sample = exercise.answerer, np.random.default_rng(0).permutation(exercise.hidden)[:MAX_TRIPLES]
    asked, folds = triples.by_role(sample, known.relations), np.tile(fold_of(sample), 2)
    keys, query_of = triples.numbered(known.key(asked[:, 0], asked[:, 1]))
    queries = Queries(*np.divmod(keys, known.roles))
    triples_of = [rows[:_TRIPLES_PER_QUERY] for rows in triples.groups(query_of)]
    is_tested = answerer.is_tested_by(exercise.hidden)

    def of_batch(rows: np.ndarray) -> tuple[list[str], network.Lists, network.Examples]:
        ranking = answerer.retrieve(queries.select(rows))
        shortlist, names = ranking.shortlist, list(ranking.features)
        own = np.concatenate([triples_of[row] for row in rows])
        query = np.repeat(np.arange(len(rows)), [len(triples_of[row]) for row in rows])
        is_answer = (shortlist.candidates[query] == asked[own, 2:]) & shortlist.listed[query]
        found = is_answer.any(1)
        own, query, is_answer = own[found], query[found], is_answer[found]
        is_known = known.contains(queries.anchors[rows, None], queries.roles[rows, None], shortlist.candidates)
        rivals = (shortlist.listed & ~is_known & is_tested[shortlist.candidates])[query] | is_answer
        used, renumbered = triples.numbered(query)
        lists = jax.tree.map(functools.partial(np.take, indices=used, axis=0), answerer.lists(ranking, names))
        return names, lists, network.Examples(renumbered, is_answer.argmax(1), rivals, folds[own])

    return parallel.ordered(of_batch, answerer.batches(queries))


def calibration(exercises: Sequence[Exercise], known: Facts) -> Calibration | None:
    """Each query is ranked by a network that has not seen its first hidden answer, as a test query would be."""
    directions, samples = Directions.of(exercises[0].answerer.facts), []
    for answerer, hidden, unlabelled in exercises:
        folds_of = functools.partial(_folds_of, Facts(hidden, known.entities, known.relations))
        samples.append(suggestions.draw(answerer, directions, hidden, known, folds_of, unlabelled))
    return calibrating.fit(directions, samples)


def _folds_of(hidden: Facts, queries: Queries) -> np.ndarray:
    first = hidden.answer[hidden.answers(*queries).start]
    return fold_of(np.stack([queries.anchors, queries.roles, first], axis=1))
