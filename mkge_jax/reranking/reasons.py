"""Reasons for an answer, in words.

Each is a piece of the evidence that the ranker was given. A group of features counts as a reason only if the answer
would have scored lower with that group at the shortlist's usual values, and the group that adds most comes first.
"""

from collections.abc import Sequence

import numpy as np

from mkge_jax.graph.graph import Graph
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import comparisons, rerank
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.rerank import Ranking
from mkge_jax.reranking.shortlist import Shortlist
from mkge_jax.reranking.stage import Reranker
from mkge_jax.rules import mentions
from mkge_jax.rules.links import type_of
from mkge_jax.rules.one_step import confidence_to_score

_LEAST_EFFECT, _PATHS_SHOWN, _REASONS_SHOWN = 0.1, 2, 5
_LEAST_CONFIDENCE = 0.01
_SPACES = {"fused": "overall", "text": "in text", "image": "in pictures"}
_MENTIONS = {
    mentions.SAME_NAME: "{} shares a name with {}",
    mentions.ENDS_IN_NAME: "a name of {} ends in one of {}",
    mentions.SAME_STEM: "a name of {} begins like one of {}",
}


class Wording:
    """Entities, facts and links by name. `names` may stand in for the graph's own."""

    def __init__(self, graph: Graph, attributes: Sequence[str], names: Sequence[str] = ()):
        self._graph, self._names = graph, names or graph.names
        self.attributes = [*attributes, *(f"the neighbours' mean {name}" for name in attributes)]

    def entity(self, entity: int) -> str:
        return self._names[entity].split(", ")[0] or self._graph.entities[entity]

    def relation(self, role: int) -> str:
        return self._graph.relations[role % len(self._graph.relations)]

    def link(self, source: int, link_type: int, target: int) -> str:
        relations, ends = len(self._graph.relations), [self.entity(source), self.entity(target)]
        if link_type < 2 * relations:
            head, tail = ends if link_type < relations else reversed(ends)
            return f"{head} —{self.relation(link_type)}→ {tail}"
        direction, sort = divmod(link_type - 2 * relations, mentions.SORTS)
        if direction > 1:
            return "{} and {} share neighbours".format(*ends)
        return _MENTIONS.get(sort, "the description of {} has a name of {}").format(
            *(reversed(ends) if direction else ends)
        )


def explain(
    index: Index, reranker: Reranker | None, wording: Wording, queries: Queries, answers: np.ndarray
) -> list[tuple[str, ...]]:
    reasons: list[tuple[str, ...]] = [()] * len(answers)
    for rows in index.batches(queries):
        ranking = rerank.judge(index, reranker, queries.select(rows), answers[rows])
        effects = _effects(reranker, ranking)
        for query, row in enumerate(rows):
            of_query = {group: effect[query] for group, effect in effects.items()}
            reasons[row] = _Case(wording, ranking, query).reasons(of_query)
    return reasons


def _effects(reranker: Reranker | None, ranking: Ranking) -> dict[str, np.ndarray]:
    """For each group of features, `[queries]`: how much it adds to the logit of the candidate asked about."""
    features, pairs, index = ranking.features, ranking.pairs, ranking.pairs.index
    by_prior = {"vectors": pairs.score[:, -1] - np.median(pairs.score[:, :-1], axis=1)}
    if index.evidence:
        cells, matches, sort, _ = pairs.links
        bonus = index.settings.rule_weight * confidence_to_score(matches.confidence) if index.mined else matches.bonus
        by_prior |= {"link": cells.max(bonus * (sort < 0))[:, -1], "mention": cells.max(bonus * (sort >= 0))[:, -1]}
    if pairs.walked:
        support = np.max([*pairs.path_support.values()], axis=0)[:, -1]
        by_prior["paths"] = index.settings.rule_weight * confidence_to_score(support)
    if not reranker:
        return by_prior
    lists = rerank.lists(features, reranker.features)
    group_of = np.array([features.declared[name].group for name in reranker.features])
    usual, effects = np.median(lists.features[:, :-1], axis=1), {}
    whole = rerank.by_networks(reranker, pairs, lists)[:, -1]
    for group in sorted(set(group_of) - {"prior", "query"}):
        without = lists._replace(features=lists.features.copy(), prior=lists.prior.copy())
        without.features[:, -1, group_of == group] = usual[:, group_of == group]
        without.prior[:, -1] -= by_prior.get(group, 0)
        effects[group] = whole - rerank.by_networks(reranker, pairs, without)[:, -1]
    # A likely rule that validation has no example of counts whatever the networks make of it.
    effects["link"] = np.where(pairs.least_confidence[:, -1] > 0, np.inf, effects["link"])
    return effects


class _Case:
    """One query of a ranking, and the candidate asked about."""

    def __init__(self, wording: Wording, ranking: Ranking, query: int):
        self._index, self._wording, self._ranking, self._query = ranking.pairs.index, wording, ranking, query
        self._anchor, self._role = (int(array[query]) for array in ranking.shortlist.queries)
        self._answer = int(ranking.shortlist.candidates[query, -1])

    def reasons(self, effects: dict[str, float]) -> tuple[str, ...]:
        if self._index.facts.contains(np.array([self._anchor]), np.array([self._role]), np.array([self._answer]))[0]:
            return ("The data states it.",)
        groups = sorted(
            (group for group in effects if effects[group] > _LEAST_EFFECT), key=lambda group: -effects[group]
        )
        sentences = [sentence for group in groups for sentence in self._sentences(group)]
        return tuple(sentences[:_REASONS_SHOWN] or self._sentences("vectors"))

    def _feature(self, name: str) -> float:
        return float(self._ranking.features[name][self._query, -1])

    def _sentences(self, group: str) -> list[str]:
        answer, relation = self._wording.entity(self._answer), self._wording.relation(self._role)
        end = "tail" if self._role < self._index.facts.relations else "head"
        if group in ("link", "mention"):
            return self._links(of_triples=group == "link")
        if group == "paths":
            return self._paths()
        if group == "numbers":
            return self._numbers()
        if group == "vectors":
            place = round(np.expm1(self._feature("vectors: rank"))) + 1
            listed = int(self._ranking.shortlist.listed[self._query].sum())
            return [
                f"Vectors: they put it in place {place}."
                if place <= listed
                else f"Vectors: they put it below place {listed}."
            ]
        if group == "counts":
            times = round(np.expm1(self._feature("counts: times the answer")))
            return [
                f"Counts: {answer} is the {end} of {relation} in {times:,} facts."
                if times
                else f"Counts: {answer} is not yet the {end} of any {relation}."
            ]
        if group == "kind":
            share = np.exp(self._feature("kind: share"))
            return [f"Kind: of entities like {answer}, {share:.0%} are a {end} of {relation}."] if share >= 0.1 else []
        return self._likeness(group)

    def _links(self, of_triples: bool) -> list[str]:
        cells, matches, sort, _ = self._ranking.pairs.links
        is_asked = cells.cell == (self._query + 1) * cells.shape[1] - 1
        rows = np.flatnonzero(is_asked & ((sort < 0) == of_triples) & (matches.confidence >= _LEAST_CONFIDENCE))
        if not len(rows):
            return []
        best = rows[np.argmax(matches.confidence[rows])]
        link = self._wording.link(self._anchor, int(type_of(matches.link_class[best])), self._answer)
        return [f"{'Rule' if of_triples else 'Mention'} ({matches.confidence[best]:.0%}): {link}."]

    def _paths(self) -> list[str]:
        assert self._index.mined
        best_by_rule: dict[int, tuple[float, float, list[int]]] = {}
        for paths in self._ranking.pairs.walked:
            for row in np.flatnonzero(
                (paths.query == self._query) & (paths.end == self._answer) & (paths.confidence >= _LEAST_CONFIDENCE)
            ):
                found = float(paths.confidence[row]), float(paths.weight[row]), [int(ids[row]) for ids in paths.visited]
                best_by_rule[int(paths.body[row])] = max(found, best_by_rule.get(int(paths.body[row]), found))
        sentences = []
        for body in sorted(best_by_rule, key=best_by_rule.__getitem__, reverse=True)[:_PATHS_SHOWN]:
            confidence, _, visited = best_by_rule[body]
            steps = map(self._wording.link, visited, self._index.mined.paths.spelled(body)[1:], visited[1:])
            sentences.append(f"Path ({confidence:.0%}): {', and '.join(steps)}.")
        return sentences

    def _likeness(self, space: str) -> list[str]:
        """The closest comparison that was made: with a holder, with a known answer, or between the two ends."""
        index, wording, anchor, answer = self._index, self._wording, self._anchor, self._answer
        anchors, candidates = index.tables.directions[space], index.candidate_table(space)
        alone = Shortlist.unlisted(Queries(np.array([anchor]), np.array([self._role])), np.array([[answer]]))
        holders, answers = (
            ids[ids >= 0].tolist() for ids in comparisons.peers(alone, index.facts, index.settings.peers)
        )
        compared = [(anchors[anchor] @ candidates[answer], anchor, answer, "")]
        compared += [
            (anchors[anchor] @ candidates[peer], anchor, peer, wording.link(peer, self._role, answer))
            for peer in holders
        ]
        compared += [
            (candidates[answer] @ candidates[peer], answer, peer, wording.link(anchor, self._role, peer))
            for peer in answers
        ]
        cosine, first, second, fact = max(compared)
        if cosine <= 0:
            return []
        alike = f"{wording.entity(first)} is like {wording.entity(second)} {_SPACES.get(space, f'({space})')}"
        return [f"Likeness ({cosine:.2f}): {alike}{f', and {fact}' if fact else ''}."]

    def _numbers(self) -> list[str]:
        stage, numbers, relations = self._index.mined, self._index.numbers, self._index.facts.relations
        assert stage and stage.differences and numbers is not None
        head, tail = (self._anchor, self._answer) if self._role < relations else (self._answer, self._anchor)
        relation = self._role % relations
        odds = stage.differences.odds(numbers, np.array(head), np.array(relation), np.array(tail))
        if odds.max() <= 0:
            return []
        of_head, of_tail = stage.differences.attributes[relation, odds.argmax()]
        values = [
            f"{self._wording.attributes[attribute]} {numbers[entity, attribute]:g} of {self._wording.entity(entity)}"
            for entity, attribute in ((head, of_head), (tail, of_tail))
        ]
        return [f"Numbers: {values[0]} and {values[1]} differ as is usual for {self._wording.relation(relation)}."]
