"""Whole commands, beside another checkout's in the same run.

    git worktree add ../earlier 7d43cfd
    python benchmarks/commands.py --against=../earlier wn18rr FOLDER

Each data set is trained by default, from its files to the report, with empty feature and compilation caches. Downloads
are not counted, so run each command once before. Then the last model is asked questions.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_QUESTIONS = """
import statistics, sys, time, mkge_jax
model, seconds = mkge_jax.load(sys.argv[1]), []
facts = model.known[:: len(model.known) // 200][:200]
queries = [(model.entities[head], model.relations[relation]) for head, relation, _ in facts]
many = [(model.entities[head], model.relations[relation]) for head, relation, _ in model.known[:10_000]]
open(sys.argv[2], "w").write("".join(f"{head}\\t{relation}\\t?\\n" for head, relation in many))
for query in queries:
    started = time.perf_counter()
    mkge_jax.predict(model, *query)
    seconds.append(time.perf_counter() - started)
print(statistics.median(seconds))
"""


class Checkout:
    def __init__(self, root: Path, scratch: Path):
        self.root, self.scratch, self.workdir = root, scratch, scratch

    def python(self, *arguments: str) -> tuple[float, str]:
        env, started = os.environ | {"MKGE_CACHE": str(self.workdir / "cache")}, time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], cwd=self.root, env=env, check=True, capture_output=True)
        return time.perf_counter() - started, done.stdout.decode()

    def mkge(self, *flags: str) -> float:
        return self.python("-m", "mkge_jax.main", *flags, f"--workdir={self.workdir}/run")[0]

    def train(self, flag: str) -> float:
        self.workdir = Path(tempfile.mkdtemp(dir=self.scratch))
        return self.mkge(flag, f"--feature_dir={self.workdir}/features")

    def predict_in_python(self) -> float:
        return float(self.python("-c", _QUESTIONS, f"{self.workdir}/run", f"{self.workdir}/queries.tsv")[1])

    def predict_command(self) -> float:
        head, relation, _ = (self.workdir / "queries.tsv").read_text().splitlines()[0].split("\t")
        return statistics.median(self.mkge("predict", f"--head={head}", f"--relation={relation}") for _ in range(5))

    def predict_many(self, style: str) -> float:
        return self.mkge("predict", f"--queries={self.workdir}/queries.tsv", f"--format={style}")


def row(name: str, ours: float, theirs: float) -> None:
    times = (f"{1000 * seconds:.1f} ms" if seconds < 1 else f"{seconds:.1f} s" for seconds in (ours, theirs))
    print(f"| {name} | {' | '.join(times)} | {theirs / ours:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--against", type=Path, required=True)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        both = [Checkout(root, args.keep or Path(scratch)) for root in (Path(__file__).parents[1], args.against)]
        print("| | ours | theirs | ratio |\n|---|--:|--:|--:|")
        for flag in ["--flagfile=launch/wn.flags", *(f"--data={data}" for data in args.data)]:
            row(f"`mkge {flag}`", *(checkout.train(flag) for checkout in both))
        row("`predict` in Python, for tails", *(checkout.predict_in_python() for checkout in both))
        row("The `predict` command", *(checkout.predict_command() for checkout in both))
        both[0].predict_many("tsv")  # Compiles for batches.
        row("10,000 queries as a table, beside our own TSV", *map(both[0].predict_many, ("table", "tsv")))


if __name__ == "__main__":
    main()
