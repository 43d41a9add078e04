"""`audit`: the stated facts and numbers that are likeliest to be wrong."""

import dataclasses

import numpy as np
from scipy import special

from mkge_jax.cleaning import outliers, twins
from mkge_jax.cleaning.classifier import WRONG_SHARE
from mkge_jax.cleaning.judging import Judge
from mkge_jax.cleaning.objections import Objector
from mkge_jax.errors import require
from mkge_jax.explaining.reason import Reason
from mkge_jax.graph import triples
from mkge_jax.graph.labels import Labels
from mkge_jax.model.trained import Model
from mkge_jax.reranking import rerank
from mkge_jax.serving.answers import Limits, Query

_DOUBTFUL, _SOUND = special.logit(0.25), special.logit(0.03)
"""In log odds: a fact for which another is sought, and what that other must stay below."""
_TURNS, _RARE = 4, 5
_LEAST_SHARE = 0.4
"""Of the ranker's probability, for an answer that is offered in place of another."""


@dataclasses.dataclass(frozen=True)
class Doubt:
    """A stated fact. For a number, `relation` is its attribute and `tail` its value, as text.

    Attributes:
        doubt: from 0 to 1: about the chance that it is wrong, in a graph where one fact in twenty is.
        instead: a likelier triple to take its place, as (head, relation, tail), if there is one.
        reasons: what speaks against it, the strongest first. `evidence` has the same as data.
    """

    head: str
    relation: str
    tail: str
    head_name: str
    tail_name: str
    doubt: float
    instead: Query | None
    reasons: tuple[str, ...]
    evidence: tuple[Reason, ...]


def audit(model: Model, top_k: int = 50, relation: str | None = None) -> list[Doubt]:
    """The stated facts of all splits, and any numbers far from their like, the most doubtful first.

    Each is judged by the other facts, text, pictures and numbers, and not by vectors that have learned it.

    Args:
        relation: list only this relation, or this attribute.
    """
    require(model, Model, "model", "a Model")
    require(relation, (str, type(None)), "relation", "an id or a name as text")
    graph, facts, given, limits = model.graph, model.known, model.graph.attributes, Limits(top_k=top_k)
    labels = list(dict.fromkeys([*graph.relations, *given.names]))
    wanted = labels if relation is None else [labels[Labels("relation", labels).find(relation)]]

    judge = Judge(graph, model.text_links, twins.spaces(model))
    objector = Objector(judge, graph)
    odds = _log_odds(model, judge, objector)
    far = [
        own
        for own in outliers.of(given, judge.evidence.peers.traits)
        if given.names[given.attribute[own.row]] in wanted
    ]
    is_wanted = np.array([label in wanted for label in graph.relations])[facts[:, 1]]
    every = np.append(np.where(is_wanted, odds, -np.inf), [own.log_odds for own in far])
    best = triples.top(every, limits.top_k)
    listed = best[best < len(facts)]

    def doubt(place: int, triple: Query, names: list[str], instead: Query | None, why: tuple[Reason, ...]) -> Doubt:
        head, relation, tail = map(str, triple)
        chance = float(special.expit(every[place]))
        return Doubt(head, relation, tail, names[0], names[1], chance, instead, tuple(map(str, why)), why)

    def labelled(row: np.ndarray) -> Query:
        head, relation, tail = row.tolist()
        return Query(graph.entities[head], graph.relations[relation], graph.entities[tail])

    found, better = {}, _alternatives(model, judge, odds > _DOUBTFUL, listed)
    for place, why in zip(listed.tolist(), objector.to_facts(facts[listed], odds[listed] > _DOUBTFUL), strict=True):
        names, instead = [graph.names[end] for end in facts[place, ::2].tolist()], better.get(place)
        found[place] = doubt(place, labelled(facts[place]), names, None if instead is None else labelled(instead), why)
    for place in best[best >= len(facts)].tolist():
        outlier = far[place - len(facts)]
        entity, attribute = int(given.entity[outlier.row]), given.names[given.attribute[outlier.row]]
        stated = Query(graph.entities[entity], attribute, f"{given.value[outlier.row]:.12g}")
        moved = None if outlier.instead is None else stated._replace(tail=f"{outlier.instead:.12g}")
        found[place] = doubt(place, stated, [graph.names[entity], ""], moved, objector.to_number(outlier))
    return [found[place] for place in best.tolist()]


def _log_odds(model: Model, judge: Judge, objector: Objector) -> np.ndarray:
    """An entity's only fact, or one of a rare relation, is doubted only for a reason that can be given."""
    facts, index, usual = model.known, model.known_index, special.logit(WRONG_SHARE)
    odds = judge.log_odds(facts)
    is_lone = (index.degree[facts[:, ::2]] == 1).any(1) | (index.counts[facts[:, 1]] < _RARE)
    suspects = np.flatnonzero(is_lone & (odds > usual))
    odds[suspects[[not clues for clues in objector.clues(facts[suspects])]]] = usual
    return odds


def _alternatives(model: Model, judge: Judge, is_doubtful: np.ndarray, listed: np.ndarray) -> dict[int, np.ndarray]:
    """By the place of a listed fact, one that differs in an end or in direction, and is sound in its place.

    The model's ranker proposes them.
    """
    facts, places = model.known, listed[is_doubtful[listed]]
    if not len(places):
        return {}
    index, sides = model.all_facts_index, triples.by_role(facts[places], len(model.relations))
    queries, parts = triples.Queries(sides[:, 0], sides[:, 1]), [(places, facts[places, ::-1], np.ones(len(places)))]
    peers = judge.evidence.peers
    is_surplus = peers.quota(sides).is_exceeded  # Then the anchor has its answer, and needs no other.
    for batch in index.batches(queries):
        ranking = rerank.judge(index, model.reranker, queries.select(batch))
        is_likely = ranking.shortlist.listed & (ranking.log_probability > np.log(_LEAST_SHARE))
        candidates, roles = ranking.shortlist.candidates, index.facts.opposite(sides[batch, 1])
        query, column = np.nonzero(is_likely & ~is_surplus[batch, None])
        from_candidate = np.stack([candidates[query, column], roles[query], sides[batch[query], 0]], 1)
        query, column = (own[~peers.quota(from_candidate).is_exceeded] for own in (query, column))
        for_head, asked = np.divmod(batch[query], len(places))
        rows = facts[places[asked]]
        rows[np.arange(len(rows)), 2 - 2 * for_head] = candidates[query, column]
        parts.append((places[asked], rows, np.exp(ranking.log_probability[query, column])))
    place, rows, share = (np.concatenate(own) for own in zip(*parts, strict=True))
    odds, turns = np.zeros(len(rows)), _turns(facts, is_doubtful, model.known_index.degree)
    for own in triples.groups(turns[place]):
        odds[own] = judge.log_odds(rows[own], judge.evidence_of(facts[turns != turns[place[own[0]]]]))
    is_new = ~model.known_index.contains(*rows.T) & ~model.denied.contains(*rows.T) & (rows[:, 0] != rows[:, 2])
    offered = np.flatnonzero(is_new & (odds < _SOUND) & ~np.isin(rows[:, ::2], model.retired).any(1))
    return {int(place[row]): rows[row] for row in offered[(np.log(share) - odds)[offered].argsort()].tolist()}


def _turns(facts: np.ndarray, is_doubtful: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """For each doubtful fact, when it is hidden. An entity's take turns, since one may show what another should be."""
    places, turns = np.flatnonzero(is_doubtful), np.full(len(facts), -1)
    head, tail = facts[places, 0], facts[places, 2]
    owner = np.where(degree[head] <= degree[tail], head, tail)
    turns[places[owner.argsort(kind="stable")]] = triples.place_in_run(np.sort(owner)) % _TURNS
    return turns
