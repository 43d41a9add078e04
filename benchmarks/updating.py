"""`update` beside a full run, when a graph gains a tenth more entities.

    python benchmarks/updating.py --data=wn18rr

A seeded eleventh of the entities is taken out with all its triples, a model is trained on the rest, and the update
brings them back. Both times are for Python calls in this process, with the features stored beforehand.
"""

import argparse
import dataclasses
import time

import numpy as np

import mkge_jax
from mkge_jax.evaluation import final, metrics
from mkge_jax.graph.graph import SPLITS, Graph


def part(graph: Graph, entities: np.ndarray, splits: dict[str, np.ndarray]) -> Graph:
    """The graph with only these entities and triples."""
    number = np.cumsum(entities, dtype=np.int32) - 1
    renumbered = {
        split: np.stack([number[rows[:, 0]], rows[:, 1], number[rows[:, 2]]], axis=1) for split, rows in splits.items()
    }
    kept = np.flatnonzero(entities)
    columns = {
        name: [getattr(graph, name)[entity] for entity in kept] for name in ("entities", "names", "descriptions")
    }
    pictures = {int(number[entity]): own for entity, own in graph.pictures.items() if entities[entity]}
    return Graph(relations=graph.relations, pictures=pictures, **columns, **renumbered)


def mrr(model: mkge_jax.Model, graph: Graph, rows: np.ndarray) -> float:
    labelled = [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in rows]
    return metrics.mrr(final.ranks(model, model.ids(labelled)).filtered)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="wn18rr")
    parser.add_argument("--feature_dir")
    args = parser.parse_args()
    graph = dataclasses.replace(mkge_jax.load_graph(args.data), held_out=())
    is_late = np.random.default_rng(0).random(len(graph.entities)) < 1 / 11
    splits = {split: getattr(graph, split) for split in SPLITS}
    comes_late = {split: is_late[rows[:, ::2]].any(1) for split, rows in splits.items()}
    early = part(graph, ~is_late, {split: rows[~comes_late[split]] for split, rows in splits.items()})
    late = {split: rows[comes_late[split]] for split, rows in splits.items()}
    changes = part(graph, is_late | np.isin(np.arange(len(is_late)), np.concatenate([*late.values()])[:, ::2]), late)

    def trained(data: Graph) -> mkge_jax.Model:
        return mkge_jax.train(mkge_jax.configure(data), data, feature_dir=args.feature_dir, split=None).model

    before = trained(early)
    started = time.perf_counter()
    updated = mkge_jax.update(before, changes, args.feature_dir)
    between = time.perf_counter()
    full = trained(graph)
    seconds = {"updated": between - started, "a full run": time.perf_counter() - between}
    old = graph.test[~comes_late["test"]]
    print("| | time | MRR, test triples of the new entities | MRR, old test triples |\n|---|--:|--:|--:|")
    print(f"| before | | | {mrr(before, graph, old):.3f} |")
    for name, model in (("updated", updated), ("a full run", full)):
        print(
            f"| {name} | {seconds[name]:.1f} s | {mrr(model, graph, late['test']):.3f} | {mrr(model, graph, old):.3f} |"
        )


if __name__ == "__main__":
    main()
