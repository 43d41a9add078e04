"""What the second stage knows about each pair of a query and a candidate. Every feature is `[queries, candidates]`.

A feature's name begins with its group, by which `reasons` tells what moved an answer. Features come from stated facts
alone, and none depends on which answers an evaluation filters out.
"""

from typing import NamedTuple

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.reranking.affinity import Affinities
from mkge_jax.reranking.likeness import PEERS, Peers
from mkge_jax.reranking.numbers import Differences
from mkge_jax.retrieval.candidates import Queries
from mkge_jax.rules import mentions
from mkge_jax.rules.evidence import Matches
from mkge_jax.rules.links import type_of
from mkge_jax.rules.one_step import worth
from mkge_jax.rules.paths import Paths

Features = dict[str, np.ndarray]


class Shortlist(NamedTuple):
    """The best candidates of each query, best first, and in a last place of its own the candidate asked about.

    Attributes:
        candidates: `[queries, places]` entities.
        listed: which places hold one of the best. The last never does, so that asking changes nothing for the others.
    """

    queries: Queries
    candidates: np.ndarray
    listed: np.ndarray

    def values(self, dense: np.ndarray) -> np.ndarray:
        """From `[queries, entities]`."""
        return dense[np.arange(len(dense))[:, None], self.candidates]

    def best(self, values: np.ndarray) -> np.ndarray:
        """`[..., queries, 1]`: the highest among the listed, or 0 for an empty list."""
        highest = values.max(-1, where=self.listed, initial=-np.inf, keepdims=True)
        return np.where(highest > -np.inf, highest, 0)

    def log_softmax(self, values: np.ndarray) -> np.ndarray:
        shifted = values - self.best(values)
        total = np.exp(np.minimum(shifted, 0)).sum(1, where=self.listed, keepdims=True)
        return shifted - np.log(np.maximum(total, 1))

    def log_rank(self, values: np.ndarray) -> np.ndarray:
        above = (np.where(self.listed, values, -np.inf)[:, None, :] > values[:, :, None]).sum(2, dtype=np.int16)
        return np.log1p(above, dtype=np.float32)


class Cells:
    """Gathers values that are given for (query, entity) pairs into the shortlist's places."""

    def __init__(self, shortlist: Shortlist, place_of: np.ndarray, query: np.ndarray, entity: np.ndarray):
        """`place_of` comes from `places`."""
        self._shape, width = shortlist.candidates.shape, shortlist.candidates.shape[1]
        place = place_of[query, entity]
        listed, asked = np.flatnonzero(place), np.flatnonzero(entity == shortlist.candidates[query, -1])
        self.rows = np.concatenate([listed, asked])
        self._cell = query[self.rows] * width + np.concatenate([place[listed] - 1, np.full(len(asked), width - 1)])

    @staticmethod
    def places(shortlist: Shortlist, entities: int) -> np.ndarray:
        """`[queries, entities]`: each listed candidate's place, from 1, and 0 for all others."""
        shape = len(shortlist.candidates), entities
        if not shortlist.listed.any():
            return np.broadcast_to(np.uint8(0), shape)
        place_of = np.zeros(shape, np.uint8)
        query, place = np.nonzero(shortlist.listed)
        place_of[query, shortlist.candidates[query, place]] = place + 1
        return place_of

    def sum(self, values: np.ndarray | None) -> np.ndarray:
        """`values` are those of `rows`. Without any, it counts."""
        return np.bincount(self._cell, values, self._shape[0] * self._shape[1]).reshape(self._shape)

    def max(self, values: np.ndarray) -> np.ndarray:
        highest = np.zeros(self._shape[0] * self._shape[1], np.float32)
        np.maximum.at(highest, self._cell, values.astype(np.float32))
        return highest.reshape(self._shape)


def of_vectors(shortlist: Shortlist, score: np.ndarray, normaliser: np.ndarray) -> Features:
    return {
        "vectors: score": score,
        "vectors: log softmax": score - normaliser[:, None],
        "vectors: among the listed": shortlist.log_softmax(score),
        "vectors: rank": shortlist.log_rank(score),
    }


def of_counts(shortlist: Shortlist, facts: Facts, affinities: Affinities) -> Features:
    (anchors, roles), candidates = shortlist.queries, shortlist.candidates
    opposite = facts.opposite(roles)
    anchor, candidate = affinities.at(roles, anchors[:, None]), affinities.at(opposite, candidates)
    facts_of_role = facts.counts[roles, None] + 1
    return {
        "counts: times the answer": np.log1p(candidate.answers),
        "counts: ever the answer": candidate.answers > 0,
        "counts: share of the answers": np.log((candidate.answers + 0.1) / facts_of_role),
        "counts: candidate's own answers": np.log1p(facts.answers(candidates, roles[:, None]).count),
        "counts: candidate's degree": np.log1p(facts.degree[candidates]),
        "counts: candidate is new": facts.degree[candidates] == 0,
        "kind: share": np.log(candidate.share + 1e-3),
        "kind: lift": candidate.lift,
        "kind: least lift": candidate.least_lift,
        "kind: misfit": candidate.is_misfit,
        "query: is the anchor": candidates == anchors[:, None],
        "query: known answers": np.log1p(anchor.answers),
        "query: has answers": anchor.answers > 0,
        "query: times the anchor is an answer": np.log1p(facts.answers(anchors, opposite).count[:, None]),
        "query: degree": np.log1p(facts.degree[anchors, None]),
        "query: is new": facts.degree[anchors, None] == 0,
        "query: lift": anchor.lift,
        "query: need": np.log(anchor.need + 1e-6),
        "query: facts of the relation": np.log(facts_of_role),
        "query: answers for each anchor": np.log(facts_of_role / (facts.holders[roles, None] + 1)),
        "query: anchors for each answer": np.log(facts_of_role / (facts.holders[opposite, None] + 1)),
    }


def of_links(shortlist: Shortlist, place_of: np.ndarray, matches: Matches, roles: int) -> Features:
    cells = Cells(shortlist, place_of, matches.query, matches.candidate)
    confidence, link_type = matches.confidence[cells.rows], type_of(matches.kind[cells.rows])
    is_triple = link_type < roles
    is_mentioned, sort = np.divmod(link_type - roles, mentions.SORTS)
    in_text = ~is_triple & (sort >= mentions.MENTION)
    early = mentions.SORTS - sort
    return {
        "link: confidence": worth(cells.max(confidence * is_triple)),
        "link: count": np.log1p(cells.sum(is_triple)),
        "mention: confidence": worth(cells.max(confidence * ~is_triple)),
        "mention: summed": worth(cells.sum(confidence * ~is_triple)),
        "mention: same name": cells.max(~is_triple & (sort == mentions.SAME_NAME)),
        "mention: in the name": cells.max(~is_triple & (sort == mentions.ENDS_IN_NAME)),
        "mention: same stem": cells.max(~is_triple & (sort == mentions.SAME_STEM)),
        "mention: by the anchor": cells.max(early * (in_text & (is_mentioned == 0))),
        "mention: by the candidate": cells.max(early * (in_text & (is_mentioned == 1))),
    }


def of_paths(shortlist: Shortlist, place_of: np.ndarray, walked: list[Paths]) -> Features:
    features: Features = {}
    total = np.zeros(shortlist.candidates.shape)
    for steps, paths in enumerate(walked, 2):
        cells = Cells(shortlist, place_of, paths.query, paths.end)
        confidence, weight = paths.confidence[cells.rows], paths.weight[cells.rows]
        summed = cells.sum(confidence * np.sqrt(weight))
        total += summed
        features |= {
            f"paths: best of {steps} steps": worth(cells.max(confidence)),
            f"paths: best weighed of {steps} steps": worth(10 * cells.max(confidence * weight)),
            f"paths: summed of {steps} steps": worth(summed),
            f"paths: weighed of {steps} steps": worth(10 * cells.sum(confidence * weight)),
            f"paths: squared of {steps} steps": worth(10 * cells.sum(confidence**2)),
            f"paths: count of {steps} steps": np.log1p(cells.sum(None)),
            f"paths: any of {steps} steps": np.log1p(10 * cells.sum(np.sqrt(weight))),
        }
    share = total / (total.sum(1, where=shortlist.listed, keepdims=True) + 1e-3)
    return features | {"paths: share": np.sqrt(share), "paths: to the best": total / (shortlist.best(total) + 1e-3)}


def peers(shortlist: Shortlist, facts: Facts) -> Peers:
    """Of many, an evenly spread few. The anchor is no peer of its own."""
    anchors, roles = shortlist.queries

    def spread(answers: triples.Answers) -> np.ndarray:
        chosen, (query, place, peer) = np.full((answers.count.size, PEERS), -1, np.int32), answers.spread(PEERS)
        chosen[query, place] = peer
        return chosen.reshape(*answers.count.shape, PEERS)

    holders = spread(facts.answers(shortlist.candidates, facts.opposite(roles)[:, None]))
    return Peers(np.where(holders == anchors[:, None, None], -1, holders), spread(facts.answers(anchors, roles)))


def of_numbers(shortlist: Shortlist, differences: Differences, numbers: np.ndarray) -> Features:
    (anchors, roles), candidates = shortlist.queries, shortlist.candidates
    for_head, relations = np.divmod(roles[:, None], len(differences.attributes))
    heads, tails = np.where(for_head, candidates, anchors[:, None]), np.where(for_head, anchors[:, None], candidates)
    odds = differences.odds(numbers, heads, relations, tails).clip(-8, 8)
    count = np.sum(odds != 0, -1)
    return {
        "numbers: mean": odds.sum(-1) / np.maximum(count, 1),
        "numbers: sum": odds.sum(-1),
        "numbers: best": odds.max(-1),
        "numbers: worst": odds.min(-1),
        "numbers: count": np.log1p(count),
    }


def stacked(features: Features, names: list[str], shape: tuple[int, ...]) -> np.ndarray:
    """`float32[queries, candidates, names]`."""
    result = np.empty((len(names), *shape), np.float32)
    for row, name in zip(result, names, strict=True):
        row[...] = features[name]
    return np.ascontiguousarray(np.moveaxis(result, 0, -1))
