"""The whole default run on a graph ten times the size of WN18RR, with hubs.

    python benchmarks/large.py

The graph is ten copies of WN18RR. The first has the descriptions. A further relation links every fourth entity to a
hub, which makes one hub of 51,000 links, one of 26,000, and so on by halves.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mkge_jax
from mkge_jax import files
from mkge_jax.graph.graph import SPLITS


def write(data: str, copies: int, folder: Path) -> None:
    graph, rng = mkge_jax.load_graph(data), np.random.default_rng(0)
    size = len(graph.entities)
    members = np.arange(0, copies * size, 4)
    hubs, places = rng.geometric(0.5, len(members)), rng.choice(SPLITS, len(members), p=[0.94, 0.03, 0.03])
    for split in SPLITS:
        rows = [
            f"e{head + copy * size}\t{graph.relations[relation]}\te{tail + copy * size}\n"
            for copy in range(copies)
            for head, relation, tail in getattr(graph, split).tolist()
        ]
        is_here = places == split
        rows += [f"e{member}\tin\thub{hub}\n" for member, hub in zip(members[is_here], hubs[is_here], strict=True)]
        (folder / f"{split}.tsv").write_text("head\trelation\ttail\n" + "".join(rows))
    described = zip((f"e{number}" for number in range(size)), graph.names, graph.descriptions, strict=True)
    (folder / "entities.tsv").write_text("\n".join(map(files.tsv_line, [("id", "name", "description"), *described])))


def measured(checkout: Path, data: str) -> str:
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "mkge_jax.main", f"--data={data}", f"--workdir={run}/run"]
        env = os.environ | {"MKGE_CACHE": f"{run}/cache", "PYTHONPATH": str(checkout.resolve())}
        started, process = time.perf_counter(), subprocess.Popen(command, cwd=run, env=env, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"The run of {checkout} failed.")
        seconds, metrics = time.perf_counter() - started, json.loads(Path(run, "run/metrics.json").read_text())
    mrr = metrics["link_prediction"]["default"]["filtered"]["mrr"]
    processor = usage.ru_utime + usage.ru_stime
    return f"{seconds:.0f} s, {processor:.0f} CPU s, {usage.ru_maxrss / 2**20:.1f} GiB at the peak, test MRR {mrr:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="wn18rr", help="a folder to use in place of the download")
    parser.add_argument("--copies", type=int, default=10)
    parser.add_argument("--against", type=Path, help="another checkout, which runs afterwards")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as data:
        write(args.data, args.copies, Path(data))
        for checkout in filter(None, (Path(__file__).resolve().parents[1], args.against)):
            print(f"{checkout}: {measured(checkout, data)}", flush=True)


if __name__ == "__main__":
    main()
