"""Runs the speed benchmarks and prints one Markdown table. A ratio above 1 means that mkge_jax is faster.

    git worktree add ../earlier b032a16
    python benchmarks/run.py --against=../earlier
    python benchmarks/run.py --quick search export

A row that fails does not stop the others, but the exit status is then 1. Downloads are not left out of the times, so
run `mkge features` on each data set first.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import commands
import libraries
import to_mrr
from job import Failure, Job, Line

Row = Callable[[Job], Iterator[Line]]
HEADER = "| row | work | time | beside | its time | ratio | notes |\n|---|---|--:|---|--:|--:|---|"
_VERSIONS = ("jax", "torch", "pykeen", "torchkge", "torch_geometric", "dicee", "transformers", "onnxruntime")


def _cases(cases: dict[str, libraries.Case]) -> dict[str, Row]:
    return {name: functools.partial(libraries.lines, case) for name, case in cases.items()}


def _encoder(name: str, job: Job) -> Iterator[Line]:
    yield Line(*job.apart("encoders.measure", name))


_ENCODERS = ("minilm", "dinov2", "siglip", "siglip-text", "alexnet")
USUAL: dict[str, Row] = {
    **commands.TRAINING,
    "to-mrr": to_mrr.lines,
    **_cases(libraries.CASES),
    **{name: functools.partial(_encoder, name) for name in _ENCODERS},
    **commands.USING,
}
FURTHER = commands.FURTHER | _cases(libraries.FURTHER_CASES)
ROWS = USUAL | FURTHER


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f"{1000 * seconds:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _print(name: str, line: Line) -> None:
    ratio = f"{line.other_seconds / line.seconds:.2f}" if line.seconds and line.other_seconds else ""
    cells = f"`{name}`", line.work, _time(line.seconds), line.other, _time(line.other_seconds), ratio, line.note
    print("|", " | ".join(cells), "|", flush=True)


def measure(name: str, row: Row, job: Job) -> bool:
    """Prints a row's lines as they come, and says whether it ran to its end."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            for line in row(dataclasses.replace(job, folder=folder)):
                _print(name, line)
        except Failure as failure:
            _print(name, Line("", None, note="**failed**"))
            print(f"{name}: {failure}", file=sys.stderr)
            return False
    return True


def _conditions(job: Job) -> Iterable[str]:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = described.partition("model name")[2].partition("\n")[0].strip(": \t") or platform.machine()
    yield f"{os.cpu_count()} × {name}, Python {platform.python_version()}"
    for package in _VERSIONS:
        yield from {f"{package} {own.version}" for own in importlib.metadata.distributions(name=package)}
    yield "features stored" if job.feature_dir else "features computed in each run"
    yield from ["CPU seconds, except for `to-mrr` and `server`"] * job.cpu_time
    yield from ["**at the quick size, whose figures mean nothing**"] * job.quick


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    further = ", ".join(FURTHER)
    parser.add_argument("rows", nargs="*", help=f"by default all of {', '.join(USUAL)}; by name also {further}")
    folder = functools.partial(parser.add_argument, type=lambda path: path and os.path.abspath(path), default="")
    folder("--against", help="another checkout of mkge_jax, to run the same commands")
    folder("--data", help="holds any of the folders wn9, wn18rr, fb15k237, mkg-w, grail and oewn")
    folder("--feature_dir", help="stored features for the training rows, which otherwise compute theirs")
    folder("--runs", help="keeps the trained models, so that a later call's rows can use them")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--quick", action="store_true", help="small inputs and one epoch, to try the rows")
    parser.add_argument("--cpu_time", action="store_true", help="count CPU seconds, for a busy machine")
    args = vars(parser.parse_args())
    names = args.pop("rows") or list(USUAL)
    if unknown := set(names) - ROWS.keys():
        parser.error(f"no row is called {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        job, started = Job("", **args | {"runs": args["runs"] or scratch}), time.monotonic()
        print(f"{', '.join(_conditions(job))}.\n\n{HEADER}", flush=True)
        have_ended = [measure(name, ROWS[name], job) for name in names]
    print(f"\nThe table took {time.monotonic() - started:.0f} s.", file=sys.stderr)
    return 0 if all(have_ended) else 1


if __name__ == "__main__":
    sys.exit(main())
