"""Collaborative filtering on the facts: entities that share facts vote for each other's answers.

An entity is a TF-IDF row over its terms. A term is a role together with a neighbour, such as "born in Lyon", or a role
alone. An entity's terms and a term's holders are both cut to a fixed number, so no hub makes a query slow.
"""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.triples import Answers, Queries, Sparse
from mkge_jax.stage_settings import StageSettings

_SHUFFLED_BITS = 10
_PSEUDO_FAILURES = 2


class Votes(NamedTuple):
    """A row for each answer that a query's voters have.

    Attributes:
        cosine: of the voter with the anchor.
        dilution: 1 over the root of the voter's number of answers.
        totals: `[2, queries]`: the voters' cosines summed, and their cubes.
    """

    query: np.ndarray
    entity: np.ndarray
    cosine: np.ndarray
    dilution: np.ndarray
    totals: np.ndarray


class TermRules(NamedTuple):
    """Rules with a constant: "whoever has this term has this answer". A row for each that fits a query's anchor.

    Attributes:
        share: the term's part in the weight of the anchor's terms.
        hits: how many of the term's sampled holders have the answer.
    """

    query: np.ndarray
    entity: np.ndarray
    confidence: np.ndarray
    share: np.ndarray
    hits: np.ndarray


class AnswerTerms(NamedTuple):
    """The terms of each query's known answers. `entity` is the term in both.

    Attributes:
        confidence: of the rule "whoever has this term is an answer".
        centroid: the mean of the answers' rows.
    """

    confidence: Sparse
    centroid: np.ndarray


class Neighbourhood(NamedTuple):
    """All that a batch's anchors share with other entities. `cosines` are those with the anchor."""

    cosines: Sparse
    votes: Votes
    rules: TermRules
    of_answers: AnswerTerms


class Terms:
    """
    Attributes:
        weight: each term's inverse document frequency.
        length: of each entity's row.
    """

    def __init__(self, facts: Facts, settings: StageSettings):
        self._facts, self._settings, pairs = facts, settings, len(facts.role)
        term = np.concatenate([np.arange(pairs, dtype=np.int32).repeat(facts.sizes), pairs + facts.role])
        holder = np.concatenate([facts.answer, facts.anchor])
        self._sizes = np.append(facts.sizes, facts.holders)
        self.weight = np.log1p(np.count_nonzero(facts.degree) / np.maximum(self._sizes, 1), dtype=np.float32)
        squares = np.bincount(holder, (self.weight**2)[term], facts.entities)
        self.length = np.sqrt(np.maximum(squares, 1e-9), dtype=np.float32)

        # Every term lists its holders in one shuffled order, so the samples of two large terms overlap.
        luck = np.random.default_rng(0).integers(2**_SHUFFLED_BITS, size=facts.entities, dtype=np.int32)
        sizes = len(self._sizes), 2**_SHUFFLED_BITS, facts.entities
        holder = triples.sorted_columns((term, luck[holder], holder), sizes)[2]
        self._holders = Answers(holder, self._sizes.cumsum() - self._sizes, self._sizes)
        self._of_entities = self._shared_terms()

    def _shared_terms(self) -> Answers:
        """Of each entity, the terms that another has too. A hub's roles take turns."""
        facts, most, pairs = self._facts, self._settings.terms_per_entity, len(self._facts.role)
        query, place, neighbour = Answers(facts.answer, facts.bounds[:-1], facts.sizes).spread(most)
        term = np.append(facts.number(neighbour, facts.opposite(facts.role[query])), pairs + facts.role)
        entity, turn = np.append(facts.anchor[query], facts.anchor), np.append(2 * place, np.ones(pairs, int))
        is_shared = self._sizes[term] > 1
        entity, _, term = triples.sorted_columns(
            (entity[is_shared], turn[is_shared], term[is_shared]), (facts.entities, 2 * most, len(self._sizes))
        )
        bounds = triples.bounds(entity, facts.entities)
        return Answers(term, bounds[:-1], np.minimum(np.diff(bounds), most))

    def of(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(place in `entities`, term)."""
        return self._of_entities.select(entities).pairs()

    def holders(self, terms: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """(place in `terms`, holder), for a sample of each term's holders."""
        holders = self._holders.select(terms)
        return Answers(holders.values, holders.start, np.minimum(holders.count, most)).pairs()

    def cosines(self, entities: np.ndarray) -> Sparse:
        """With the entities that share a term with each."""
        query, term = self.of(entities)
        row, holder = self.holders(term, self._settings.holders_per_term)
        products = (self.weight[term] ** 2 / self.length[entities][query])[row] / self.length[holder]
        return Sparse.summed(query[row], holder, products)

    def around(self, queries: Queries) -> Neighbourhood:
        cosines = self.cosines(queries.anchors)
        return Neighbourhood(cosines, self._votes(queries, cosines), self._rules(queries), self._of_answers(queries))

    def _votes(self, queries: Queries, cosines: Sparse) -> Votes:
        query, voter, cosine = cosines
        answers = self._facts.answers(voter, queries.roles[query])
        able = np.flatnonzero((answers.count > 0) & (voter != queries.anchors[query]))
        best = able[triples.best_of_each(query[able], cosine[able], self._settings.voters)]
        query, cosine, answers = query[best], cosine[best], answers.select(best)
        totals = np.array([np.bincount(query, cosine**power, len(queries.anchors)) for power in (1, 3)], np.float32)
        vote, _, entity = answers.spread(self._settings.answers_per_voter)
        return Votes(query[vote], entity, cosine[vote], (answers.count**-0.5).astype(np.float32)[vote], totals)

    def _rules(self, queries: Queries) -> TermRules:
        """Each is counted once for a batch, among the term's holders that have the role."""
        facts, settings, (query, term) = self._facts, self._settings, self.of(queries.anchors)
        keys, body_of = triples.numbered(term.astype(np.int64) * facts.roles + queries.roles[query])
        terms, roles = np.divmod(keys, facts.roles)
        body, holder = self.holders(terms, settings.holders_per_term)
        answers = facts.answers(holder, roles[body])
        tries = np.bincount(body, answers.count > 0, len(keys)).astype(np.float32)
        row, _, answer = answers.spread(settings.answers_per_voter)
        body, answer, hits = Sparse.summed(body[row], answer)
        kept = triples.best_of_each(body, hits, settings.rules_per_term)
        body, answer, hits = body[kept], answer[kept], hits[kept]

        bounds = triples.bounds(body, len(keys))
        row, rule = triples.spans(bounds[body_of], np.diff(bounds)[body_of])
        weight = self.weight[term] * (tries[body_of] > 0)
        share = weight / np.maximum(np.bincount(query, weight), 1e-9).astype(np.float32)[query]
        confidence = hits / (tries[body] + _PSEUDO_FAILURES)
        return TermRules(query[row], answer[rule], confidence[rule], share[row], hits[rule])

    def _of_answers(self, queries: Queries) -> AnswerTerms:
        facts, known = self._facts, self._facts.answers(*queries)
        query, _, answer = known.spread(self._settings.voters)
        row, term = self.of(answer)
        query, answer = query[row], answer[row]
        # All answers have the anchor, and the role: neither tells anything.
        own = facts.number(*queries), len(facts.role) + facts.opposite(queries.roles)
        is_telling = (term != own[0][query]) & (term != own[1][query])
        query, term, answer = query[is_telling], term[is_telling], answer[is_telling]
        counts, centroid = (
            Sparse.summed(query, term),
            Sparse.summed(query, term, self.weight[term] / self.length[answer]),
        )
        query, term, hits = counts
        taken = np.minimum(known.count, self._settings.voters)[query].astype(np.float32)
        # A sample of a hub's answers stands for all, except where one hit may be chance.
        estimate = np.minimum((hits - 1) * known.count[query] / taken + 1, self._sizes[term])
        confidence = (estimate / (self._sizes[term] + _PSEUDO_FAILURES)).astype(np.float32)
        return AnswerTerms(Sparse(query, term, confidence), centroid.value / taken)

    def support(self, found: Neighbourhood) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """What all this says for each candidate, as parts of (query, entity, something like a confidence)."""
        votes, rules, (query, term, confidence) = found.votes, found.rules, found.of_answers.confidence
        best = triples.best_of_each(query, confidence, self._settings.rules_per_term // 2)
        row, holder = self.holders(term[best], self._settings.rules_per_term)
        return [
            (votes.query, votes.entity, votes.cosine**3 * votes.dilution / (votes.totals[1][votes.query] + 0.01)),
            (rules.query, rules.entity, rules.confidence * rules.share),
            (query[best][row], holder, confidence[best][row] ** 2 / 2),
        ]
