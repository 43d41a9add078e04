"""Confidence as users meet it: facts are removed, the rest is the data, and suggestions are compared with the removed.

    python benchmarks/confidence.py --data=FOLDER

FOLDER has openmoji, codex-s and movies/movies.csv. Each run is the default one, with no split given. Other flags, such
as --preset=instant, go to every run.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mkge_jax
from mkge_jax.graph import splits, triples
from mkge_jax.graph.graph import Graph, Origin
from mkge_jax.model.trained import Model
from mkge_jax.reranking import calibrating


class Data(NamedTuple):
    """`required` are the relations that every entity of a kind has, and `optional` is the one that is reviewed."""

    path: str
    required: tuple[str, ...]
    optional: str
    options: dict[str, str] = {}


DATA = {
    "openmoji": Data("openmoji", ("in_subgroup", "in_group"), "tagged"),
    "codex-s": Data("codex-s", ("P27", "P106"), "P463"),
    "wordnet": Data("", ("_hypernym", "_hyponym"), "_part_of"),
    "movies": Data("movies/movies.csv", (), "Director", {"id": ""}),
}
REMOVALS = {"none": (0, 0), "tenth": (0.1, 0), "two fifths": (0.4, 0), "entities": (0.1, 0.05)}
"""The share of the facts, and the share of the entities that lose all theirs too."""
_QUERIES, _LISTED, _REVIEWS = 20_000, 20, 40


class Suggested(NamedTuple):
    facts: np.ndarray
    confidence: np.ndarray
    is_true: np.ndarray

    def error(self, rows: np.ndarray | slice = slice(None)) -> str:
        found = calibrating.error(self.confidence[rows], self.is_true[rows], np.ones(len(self.facts))[rows])
        return "" if found is None else f"{found:.3f} ({len(self.facts[rows]):,})"


def removed_from(graph: Graph, share: float, emptied: float, seed: int) -> tuple[Graph, np.ndarray]:
    rng, facts = np.random.default_rng(seed), graph.triples
    degree = np.bincount(facts[:, ::2].ravel(), minlength=len(graph.entities))
    is_emptied = (rng.random(len(degree)) < emptied) & (degree <= np.quantile(degree, 0.9))
    is_removed = (rng.random(len(facts)) < share) | is_emptied[facts[:, ::2]].any(1)
    parts = splits.complete({"train": facts[~is_removed]}, 0.1, 0, Origin())
    return dataclasses.replace(graph, **parts, held_out=("valid", "test"), false_triples={}), facts[is_removed]


def sampled_queries(model: Model) -> list[mkge_jax.Query]:
    """Some entities under every relation, from the end that has the fewer answers."""
    anchors = np.random.default_rng(0).permutation(model.entities)[: _QUERIES // len(model.relations)].tolist()
    return [
        mkge_jax.Query(None, relation, anchor) if for_head else mkge_jax.Query(anchor, relation, None)
        for relation, for_head in zip(model.relations, model.calibration.directions.for_head, strict=True)
        for anchor in anchors
    ]


def predicted(model: Model, removed: np.ndarray) -> Suggested:
    lists = mkge_jax.predict_many(model, sampled_queries(model), top_k=_LISTED, min_confidence=0.1)
    return judged(model, removed, [answer for answers in lists for answer in answers])


def judged(model: Model, removed: np.ndarray, answers: list[mkge_jax.Answer]) -> Suggested:
    facts = model.ids([(answer.head, answer.relation, answer.tail) for answer in answers])
    return Suggested(facts, np.array([answer.confidence for answer in answers]), triples.contains(removed, facts))


def after_reviews(model: Model, removed: np.ndarray, relation: str) -> str:
    """The mean confidence of the next suggestions less their precision, without the reviews and with them."""
    both = judged(model, removed, mkge_jax.missing_facts(model, relation, top_k=2 * _REVIEWS))
    labels = [(model.entities[h], relation, model.entities[t]) for h, _, t in both.facts[:_REVIEWS].tolist()]
    verdicts = {
        name: [row for row, is_true in zip(labels, both.is_true, strict=False) if is_true == wanted]
        for name, wanted in (("train", True), ("withdrawn", False))
    }
    reviewed = mkge_jax.update(model, {name: rows for name, rows in verdicts.items() if rows})
    after = judged(reviewed, removed, mkge_jax.missing_facts(reviewed, relation, top_k=_REVIEWS))
    before = np.mean(both.confidence[_REVIEWS:] - both.is_true[_REVIEWS:])
    return f"{before:+.2f} → {np.mean(after.confidence - after.is_true):+.2f}"


def row(model: Model, data: Data, removed: np.ndarray, share: float) -> list[str]:
    found, asked = predicted(model, removed), min(_QUERIES // len(model.relations) / len(model.entities), 1)
    required = [model.relations.index(label) for label in data.required]
    is_required = np.isin(found.facts[:, 1], required)
    if not len(removed):
        stated = np.isin(model.known[:, 1], required).sum() * asked
        summed = f"{found.confidence[is_required].sum() / stated:.2%} of its facts" if required else ""
        return [summed, found.error(), "", "", "", ""]
    is_bare = ~triples.occurring(model.known, len(model.entities))[found.facts[:, ::2]].all(1)
    return [
        found.error(is_required),
        found.error(),
        predicted(model.with_missing_share(share), removed).error(),
        found.error(is_bare),
        f"{np.sum(found.is_true & (found.confidence >= 0.5)) / len(removed) / asked:.0%}",
        after_reviews(model, removed, data.optional),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--removals", nargs="+", choices=REMOVALS, default=REMOVALS)
    parser.add_argument("--removal_seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, default=Path("runs/confidence"), help="holds a workdir for each run")
    args, flags = parser.parse_known_args()
    settings = dict(flag.removeprefix("--").split("=", 1) for flag in flags)
    print("Calibration errors are among the suggestions above 0.1, whose number is in brackets.\n")
    print(
        "| graph | removed | required relations | all relations | all, share given | an end without triples "
        "| removed facts at 0.5 or more | before and after reviews |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for name in args.graphs:
        data = DATA[name]
        whole = mkge_jax.load_graph(args.data / data.path if data.path else name, **data.options)
        for removal in args.removals:
            graph, removed = removed_from(whole, *REMOVALS[removal], args.removal_seed)
            config = mkge_jax.configure(graph, **settings)
            workdir = args.runs / f"{name}-{removal}-{config.preset}-{args.removal_seed}"
            model = mkge_jax.train(config, graph, workdir, split=None).model
            print(f"| {name} | {removal} | {' | '.join(row(model, data, removed, REMOVALS[removal][0]))} |", flush=True)


if __name__ == "__main__":
    main()
