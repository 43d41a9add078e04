"""The whole default run on a graph of a million entities: its phases, its memory, and a batch of queries.

    python benchmarks/scale.py --data=FOLDER
    python benchmarks/scale.py --data=FOLDER --share=0.1

Without --data, a graph is generated in the shape of a table of tennis matches: 912,000 matches, each with a winner,
a loser, a tournament and one of a few rounds, which are hubs. Other flags go to the run.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from job import timed

SPLITS = ("train", "valid", "test")


def write(splits: dict[str, np.ndarray], folder: Path) -> None:
    for split, rows in splits.items():
        pq.write_table(
            pa.table(dict(zip(("head", "relation", "tail"), rows.T, strict=True))), folder / f"{split}.parquet"
        )


def generated(share: float) -> dict[str, np.ndarray]:
    rng, held = np.random.default_rng(0), int(10_000 * share)
    matches, players, tournaments = (int(count * share) for count in (912_000, 30_000, 30_000))
    starts = np.cumsum([0, matches, players, tournaments, *[300] * 7])
    columns = [(0, matches, 1, players)] * 2 + [(0, matches, 2, tournaments), (0, matches, 3, 14)]
    columns += [(1, players, 4, 4), (1, players, 5, 207)]
    columns += [(2, tournaments, 6 + number, values) for number, values in enumerate((10, 300, 4, 58))]
    parts = []
    for relation, (owners, count, kind, values) in enumerate(columns):
        tails = starts[kind] + (values * rng.random(count) ** 3).astype(int)
        parts.append(np.stack([starts[owners] + np.arange(count), np.full(count, relation), tails], axis=1))
    return dict(zip(SPLITS, np.split(rng.permutation(np.concatenate(parts)), [-2 * held, -held]), strict=True))


def cut(data: str, share: float) -> dict[str, np.ndarray]:
    """The triples of a share of the heads."""
    import mkge_jax

    graph = mkge_jax.load_graph(data)
    is_kept = np.random.default_rng(0).random(len(graph.entities)) < share
    return {split: rows[is_kept[rows[:, 0]]] for split in SPLITS for rows in [getattr(graph, split)]}


def batch_beside_products(workdir: str) -> str:
    """Tail queries through `predict_many`, beside the faster of NumPy's and XLA's products with the same tables.

    Known answers are included, since a query whose quota is full would otherwise need no work.
    """
    import jax

    import mkge_jax

    model = mkge_jax.load(workdir)
    index, predictor = model.all_facts_index, mkge_jax.Predictor(model)
    size = index.blocks.sizes[-1]
    queries = [(model.entities[h], model.relations[r], None) for h, r, _ in np.resize(model.graph.test, (9 * size, 3))]
    ours = timed(lambda: len(predictor.predict_many(queries, include_known=True)), 2)["steady"] / 9
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    tables = [*index.tables.views.values(), *index.tables.directions.values()]
    product, out = jax.jit(lambda table: jax.numpy.matmul(table[:size], table.T, precision="highest")), {}

    def by_numpy() -> int:
        for table in tables:
            for start in range(0, len(table.values), 8192):
                block = table.values[start : start + 8192]
                out[len(block)] = np.matmul(table.values[:size], block.T, out=out.get(len(block)))
        return 0

    by_xla = timed(lambda: len([product(table.on_devices).block_until_ready() for table in tables]), 3)["steady"]
    floor = min(by_xla, timed(by_numpy, 3)["steady"])
    return f"A batch of {size} queries: {ours:.2f} s, {ours / floor:.2f} × its products. Answering: {memory:.1f} GiB."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", default="")
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--ask", default="", help="only time the queries, on this workdir")
    parser.add_argument("--keep", default="", help="a new folder in which to leave the run")
    args, flags = parser.parse_known_args()
    if args.ask:
        print(batch_beside_products(args.ask))
        return
    with tempfile.TemporaryDirectory() as folder:
        data, run = args.data, Path(args.keep or f"{folder}/run")
        if not data or args.share < 1:
            write(cut(data, args.share) if data else generated(args.share), Path(data := folder))
        started, env = time.time(), os.environ | {"MKGE_CACHE": f"{folder}/cache"}
        command = [sys.executable, "-m", "mkge_jax.main", f"--data={data}", f"--workdir={run}", *flags]
        subprocess.run(command, env=env, stdout=sys.stderr, check=True)
        ended, memory = time.time(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        began, trained = ((run / name).stat().st_mtime for name in ("run.json", "checkpoints"))
        mrr = json.loads((run / "metrics.json").read_text())["link_prediction"]["default"]["filtered"]["mrr"]
        print(
            f"{ended - started:.0f} s: {trained - began:.0f} s to train the vectors, and {ended - trained:.0f} s "
            f"for all that follows. {memory:.1f} GiB at the peak. Test MRR {mrr:.3f}.",
            flush=True,
        )
        subprocess.run([sys.executable, __file__, f"--ask={run}"], env=env, check=True)


if __name__ == "__main__":
    main()
