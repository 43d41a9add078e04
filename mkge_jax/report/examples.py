"""What the report shows of a model at work: its best rules, and some answers with their reasons."""

import collections
from typing import Any, NamedTuple

import numpy as np

from mkge_jax.explaining.explain import explain
from mkge_jax.explaining.reason import Reason
from mkge_jax.explaining.wording import Wording
from mkge_jax.graph import triples
from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.report import figures
from mkge_jax.report.printing import Table
from mkge_jax.reranking import order
from mkge_jax.reranking.held_out import fold_of
from mkge_jax.retrieval import ranking
from mkge_jax.rules.links import type_of

_TRIED, _SHOWN, _GUESSES = 128, 4, 3
_RULES, _RULES_PER_RELATION, _LEAST_SUPPORT = 20, 3, 5


class _Outcome(NamedTuple):
    rank: float
    triple: list[int]
    guesses: list[int]


def answers(model: Model, graph: Graph, split: str) -> dict[str, list[dict[str, Any]]]:
    """The best and the worst tail queries of a sample, from as many relations as there is room for."""
    outcomes = sorted(
        _outcomes(model, _sample(model, graph, split), split == "valid"), key=lambda outcome: outcome.rank
    )
    good = _varied([outcome for outcome in outcomes if outcome.rank <= max(outcomes[0].rank, 3)])
    worst = _varied([outcome for outcome in reversed(outcomes) if outcome not in good])
    asked = np.array([outcome.triple for outcome in good], np.int32).reshape(-1, 3)
    why = explain(model.train_only_index, model.graph, list(model.numbers), asked)

    def card(entity: int) -> dict[str, str]:
        return {
            "id": model.entities[entity],
            "name": model.graph.names[entity] or model.entities[entity],
            "text": model.graph.descriptions[entity],
            "picture": figures.thumbnail(graph, entity),
        }

    def shown(outcome: _Outcome, reasons: tuple[Reason, ...] = ()) -> dict[str, Any]:
        head, relation, tail = outcome.triple
        return {
            "rank": f"{outcome.rank:,.1f}".removesuffix(".0"),
            "head": card(head),
            "relation": model.relations[relation],
            "tail": card(tail),
            "guesses": [*map(card, outcome.guesses)],
            "reasons": [*map(str, reasons[:2])],
        }

    groups = {"Good answers": [*map(shown, good, why)], "The worst answers": [*map(shown, worst)]}
    return {title: group for title, group in groups.items() if group}


def _sample(model: Model, graph: Graph, split: str) -> np.ndarray:
    """It takes the relations in turn, and favours triples with pictures and with no inverse in train."""
    held_out = np.random.default_rng(0).permutation(model.splits[split])
    has_pictures = np.isin(held_out[:, ::2], list(graph.pictures)).sum(1)
    interest = has_pictures + 2 * ~triples.reversed_in(model.graph.train, held_out)
    held_out = held_out[np.lexsort((-interest, held_out[:, 1]))]
    return held_out[np.argsort(triples.place_in_run(held_out[:, 1]), kind="stable")[:_TRIED]]


def _outcomes(model: Model, sample: np.ndarray, was_fitted_on: bool) -> list[_Outcome]:
    index, held_out, outcomes = model.train_only_index, model.held_out_facts, []
    offered = order.Offered(stated=False, hidden=[held_out])
    for part in ranking.in_batches(index.blocks, index.most_roles, sample, np.arange(len(sample))):
        folds = fold_of(sample[part.rows]) if was_fitted_on else None
        judged = order.counted(index, model.reranker, part, held_out, folds)
        query, guess, _ = order.best(judged, _GUESSES, offered, np.zeros(len(part.rows), bool))
        for place, rank in enumerate(order.ranks(judged, part, held_out).filtered.tolist()):
            triple, guesses = sample[part.rows[place]].tolist(), guess[query == place].tolist()
            guesses.insert(int(rank) - 1, triple[2])
            outcomes.append(_Outcome(rank, triple, guesses[:_GUESSES]))
    return outcomes


def _varied(outcomes: list[_Outcome]) -> list[_Outcome]:
    """The first few, with a second of any relation only after each has had one."""
    seen: collections.Counter[int] = collections.Counter()
    turns = []
    for outcome in outcomes:
        turns.append(seen[outcome.triple[1]])
        seen[outcome.triple[1]] += 1
    return [outcomes[place] for place in np.argsort(turns, kind="stable")[:_SHOWN]]


def top_rules(model: Model) -> list[Table]:
    """The surest rules for tails, a few of each relation. There is no table for a model without rules."""
    if model.rules is None:
        return []
    relations, wording = len(model.relations), Wording(model.graph)
    found: dict[tuple[int, ...], float] = {}
    for role, link_class, confidence in zip(
        *model.rules.roles_and_classes(), model.rules.confidence.max(1), strict=True
    ):
        body = int(role), int(type_of(link_class))
        if body[0] != body[1]:
            found[body] = max(float(confidence), found.get(body, 0))
    if model.mined:
        paths = model.mined.paths
        for rule in np.flatnonzero((paths.support >= _LEAST_SUPPORT) & (paths.confidence >= 0.1)):
            found[tuple(paths.spelled(int(paths.bodies[rule])))] = float(paths.confidence[rule])
    rows, shown = list[list[str]](), collections.Counter[int]()
    for role, *steps in sorted(found, key=found.__getitem__, reverse=True):
        if role < relations and shown[role] < _RULES_PER_RELATION and len(rows) < _RULES:
            shown[role] += 1
            variables = ["X", *"AB"[: len(steps) - 1], "Y"]
            condition = ", and ".join(map(wording.rule_step, variables, steps, variables[1:]))
            rows.append([condition, wording.rule_step("X", role, "Y"), f"{found[role, *steps]:.0%}"])
    note = "Confidence is how often the rule was right among the training triples."
    return [Table("Top rules", ["if", "then", "confidence"], rows, 2, note)] if rows else []
