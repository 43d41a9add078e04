"""`--preset=instant` on graphs that it has never seen: GraIL's twelve inductive graphs, and ILPC 2022's small one.

    python benchmarks/zero_shot.py --data=FOLDER

FOLDER has grail/NAME_ind for each of GraIL's graphs (kkteru/grail), and ilpc2022-small_ind (pykeen/ilpc2022). As ULTRA
and SEMMA have it, a graph's train is all that is known. GraIL asks valid and test together, and ILPC test alone.
"""

import argparse
import dataclasses
import statistics
import time
from pathlib import Path

import mkge_jax
from mkge_jax.evaluation import final, metrics
from mkge_jax.graph.changes import NO_TRIPLES

GRAIL = [f"grail/{family}_v{version}_ind" for family in ("WN18RR", "fb237", "nell") for version in range(1, 5)]


def measured(data: Path) -> float:
    start, graph = time.perf_counter(), mkge_jax.load_graph(data)
    if data.parent.name == "grail":
        graph = dataclasses.replace(graph, valid=NO_TRIPLES, test=graph.triples[len(graph.train) :])
    model = mkge_jax.train(mkge_jax.configure(graph, preset="instant", modalities="structure"), graph, split=None).model
    seconds, figures = time.perf_counter() - start, metrics.summarise(final.ranks(model, graph.test).filtered)
    print(f"| {data.name} | {figures['mrr']:.3f} | {figures['hits@10']:.3f} | {seconds:.1f} |", flush=True)
    return figures["mrr"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    root = parser.parse_args().data
    print("| graph | MRR | Hits@10 | seconds to a model |\n|---|--:|--:|--:|")
    mrrs = [measured(root / name) for name in GRAIL]
    print(f"| mean of NELL's four | {statistics.mean(mrrs[-4:]):.3f} | | |")
    print(f"| mean of the twelve | {statistics.mean(mrrs):.3f} | | |")
    measured(root / "ilpc2022-small_ind")


if __name__ == "__main__":
    main()
