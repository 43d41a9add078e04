"""The pairs of a batch's queries and candidates, with what their features are computed from."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax.caching import once
from mkge_jax.graph.lookup import Lookup
from mkge_jax.reranking import comparisons
from mkge_jax.reranking.affinity import Affinity
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.neighbours import Neighbourhood
from mkge_jax.reranking.retrieve import Retrieved
from mkge_jax.reranking.shortlist import Cells, Shortlist
from mkge_jax.rules import mentions
from mkge_jax.rules.evidence import BARRED, Matches
from mkge_jax.rules.links import type_of
from mkge_jax.rules.paths import Paths


class LinkCells(NamedTuple):
    """The links between the pairs, and the place of each.

    Attributes:
        sort: of a mention, or −1 for a triple; `by_candidate` says whose text has it.
    """

    cells: Cells
    matches: Matches
    sort: np.ndarray
    by_candidate: np.ndarray


class PathCells(NamedTuple):
    """The paths of one length that end at a candidate, and the place of each."""

    cells: Cells
    confidence: np.ndarray
    weight: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs:
    """Each part is worked out when a feature first needs it. Arrays broadcast to `[queries, places]`.

    Attributes:
        bonus: what rules add to the prior.
        normaliser: `[queries]`. Pairs that were not retrieved have none, no `walked` paths and no `neighbourhood`.
    """

    index: Index
    shortlist: Shortlist
    bonus: np.ndarray | float = 0.0
    normaliser: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    walked: Sequence[Paths] = ()
    neighbourhood: Neighbourhood | None = None

    @classmethod
    def of(cls, index: Index, retrieved: Retrieved) -> "Pairs":
        shortlist = retrieved.shortlist
        bonus = retrieved.bonuses.at(np.arange(len(shortlist.candidates))[:, None], shortlist.candidates)
        return cls(index, shortlist, bonus, retrieved.normaliser, retrieved.walked, retrieved.neighbourhood)

    @property
    def anchors(self) -> np.ndarray:
        return self.shortlist.queries.anchors[:, None]

    @property
    def roles(self) -> np.ndarray:
        return self.shortlist.queries.roles[:, None]

    @property
    def opposite(self) -> np.ndarray:
        return self.index.facts.opposite(self.roles)

    @property
    def candidates(self) -> np.ndarray:
        return self.shortlist.candidates

    @once
    def compared(self) -> dict[tuple[str, str], np.ndarray]:
        return comparisons.compare(self.index, self.shortlist)

    @property
    def score(self) -> np.ndarray:
        return self.compared["vectors", "score"] if self.index.has_vectors else np.zeros(self.candidates.shape, "f4")

    @once
    def profile(self) -> dict[tuple[str, str], np.ndarray]:
        return self.index.profiles.at(self.roles[:, 0])

    @once
    def pull(self) -> np.ndarray:
        """What the prior adds for likeness to the anchor, and for a candidate without facts."""
        total = self.index.offset[self.candidates]
        for name, (pull, scale) in self.index.pulls.items():
            total += (
                pull[self.anchors] * (1 if scale is None else scale[self.candidates]) * self.compared[name, "direct"]
            )
        return total

    @once
    def prior(self) -> np.ndarray:
        """As the scan has it, up to rounding, and also for a candidate that the scan left out."""
        return self.score + self.pull + self.bonus + (self.of_candidate.penalty if self.index.mined else 0)

    @once
    def gap(self) -> np.ndarray:
        """The prior less the best."""
        return np.maximum(self.prior - self.shortlist.best(self.prior), 2 * BARRED)

    @once
    def of_anchor(self) -> Affinity:
        return self.index.affinities.at(self.roles[:, 0], self.anchors)

    @once
    def of_candidate(self) -> Affinity:
        return self.index.affinities.at(self.opposite[:, 0], self.candidates)

    @once
    def known_answers(self) -> np.ndarray:
        return self.index.facts.answers(self.anchors, self.roles).count

    @once
    def times_the_answer(self) -> np.ndarray:
        return self.index.facts.answers(self.candidates, self.opposite).count

    @property
    def relation_size(self) -> np.ndarray:
        return self.index.facts.counts[self.roles] + 1

    @once
    def links(self) -> LinkCells:
        assert self.index.evidence
        ends = (array.ravel() for array in np.broadcast_arrays(self.anchors, self.roles, self.candidates))
        matches = self.index.evidence.between(*ends)
        direction, sort = np.divmod(type_of(matches.link_class) - self.index.facts.roles, mentions.SORTS)
        cells = Cells(self.candidates.shape, np.arange(len(sort)), matches.query)
        return LinkCells(cells, matches, np.where(direction < 0, -1, sort), direction == 1)

    @once
    def paths(self) -> dict[int, PathCells]:
        """By their number of steps."""
        found = {}
        for steps, paths in enumerate(self.walked, 2):
            cells = self.shortlist.cells_of(paths.query, paths.end)
            found[steps] = PathCells(cells, paths.confidence[cells.rows], paths.weight[cells.rows])
        return found

    @once
    def path_support(self) -> dict[int, np.ndarray]:
        return {
            steps: cells.sum(confidence * np.sqrt(weight)) for steps, (cells, confidence, weight) in self.paths.items()
        }

    @once
    def shared(self) -> dict[str, np.ndarray]:
        """By name, what the `neighbourhood` says of each pair."""
        assert self.neighbourhood
        cosines, votes, rules, (of_answers, centroid) = self.neighbourhood
        terms, shortlist = self.index.terms, self.shortlist
        voted, ruled = shortlist.cells_of(votes.query, votes.entity), shortlist.cells_of(rules.query, rules.entity)
        cosine, confidence = votes.cosine[voted.rows], rules.confidence[ruled.rows]
        totals = votes.totals[..., None] + 1e-6

        answered = np.flatnonzero(np.broadcast_to(self.known_answers > 0, self.candidates.shape))
        row, term = terms.of(self.candidates.ravel()[answered])
        keys = answered[row] // self.candidates.shape[1] << 32 | term
        place, is_shared = Lookup(of_answers.query << 32 | of_answers.entity).find(keys)
        place, term, alike = place[is_shared], term[is_shared], Cells(voted.shape, row, answered[row[is_shared]])
        return {
            "cosine": cosines.at(np.arange(len(self.anchors))[:, None], self.candidates),
            "nearest voter": voted.max(cosine),
            "votes": voted.sum(cosine),
            "share of the votes": voted.sum(cosine) / totals[0],
            "near votes": voted.sum(cosine**3),
            "share of the near votes": voted.sum(cosine**3) / totals[1],
            "share of the diluted votes": voted.sum(cosine**3 * votes.dilution[voted.rows]) / totals[1],
            "best rule": ruled.max(confidence),
            "best proven rule": ruled.max(confidence * (rules.hits[ruled.rows] >= 4)),
            "mean rule": ruled.sum(confidence * rules.share[ruled.rows]),
            "squared rules": ruled.sum(confidence**2),
            "cosine with the answers": alike.sum(centroid[place] * terms.weight[term]) / terms.length[self.candidates],
            "best rule of the answers": alike.max(of_answers.value[place]),
            "squared rules of the answers": alike.sum(of_answers.value[place] ** 2),
            "voters": totals[0],
            "near voters": totals[1],
        }

    @once
    def number_odds(self) -> np.ndarray:
        """`[queries, places, pairs of attributes]`, from `Differences.odds`."""
        assert self.index.mined and self.index.mined.differences and self.index.numbers is not None
        for_head, relations = np.divmod(self.roles, self.index.facts.relations)
        heads, tails = (
            np.where(for_head, self.candidates, self.anchors),
            np.where(for_head, self.anchors, self.candidates),
        )
        return self.index.mined.differences.odds(self.index.numbers, heads, relations, tails).clip(-8, 8)

    @once
    def predictions(self) -> dict[tuple[str, str], np.ndarray]:
        """Those of each modality's ridge classifier, by (modality, the end whose vector it reads)."""
        found, is_new = dict[tuple[str, str], np.ndarray](), self.index.is_new
        for name, classifier in self.index.classifiers.items():
            of_anchor, of_candidate = classifier.of_anchors(self.shortlist), classifier.of_candidates(self.shortlist)
            has_it = self.index.tables.has[name]
            anchor, candidate = (is_new[ends] & has_it[ends][..., 0] for ends in (self.anchors, self.candidates))
            of_new = np.where(anchor, of_anchor, of_candidate) * (anchor != candidate)
            found |= {(name, "anchor"): of_anchor, (name, "candidate"): of_candidate, (name, "new end"): of_new}
        return found

    def likely_rules(self, trust: np.ndarray) -> np.ndarray:
        """The best confidence, times its rule's `trust`, among the one-step rules that are likely."""
        cells, matches, *_ = self.links
        return cells.max(
            matches.confidence * trust[matches.rule] * (matches.confidence >= self.index.settings.likely_rule)
        )

    @once
    def least_confidence(self) -> np.ndarray:
        """The confidence that training triples vouch for where validation has no example."""
        mined = self.index.mined
        return self.likely_rules(mined.unconfirmed) if mined else np.zeros(self.candidates.shape, np.float32)
