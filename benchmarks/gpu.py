"""Everything that should be seen on a GPU, in 10 minutes and with no network. Each part is printed as it ends.

A part that fails or runs out of time does not stop the others, but the exit status is then 1.
"""

import argparse
import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import run
from job import Job

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 570
_LARGEST_SHARE = 0.45
"""No part may take more of the time than this, so that one that hangs leaves time for the rest."""
_TARGETS = {"transe": ("PyG", 100), "ranking-l1": ("PyKEEN", 50), "ranking-l2": ("PyKEEN", 80)}
"""The peer, and how many times its speed is wanted on an H100."""


def train(title: str, flags: list[str], args: argparse.Namespace, folder: str, deadline: float) -> None:
    """Runs the command line with empty caches, and prints its time and its filtered test metrics."""
    command = [sys.executable, "-m", "mkge_jax.main", *flags, f"--workdir={folder}/run"]
    if args.small:
        command.append("--epochs=1")
    started = time.monotonic()
    done = run.finished(title, command, args.device, deadline, MKGE_CACHE=folder)
    seconds = time.monotonic() - started
    ranks = json.loads(Path(folder, "run/metrics.json").read_text())["link_prediction"]["default"]["filtered"]
    print(f"\n**{title}**\n\n{seconds:.1f} s, MRR {ranks['mrr']:.3f}, Hits@10 {ranks['hits@10']:.3f}.")
    for line in done.stderr.splitlines():
        if line.startswith(("Devices", "The L1 kernel")):
            print(line)


def at_scale(args: argparse.Namespace, folder: str, deadline: float) -> None:
    title, small = "The default model on a million entities", ["--share=0.002", "--epochs=1", "--dim=16"]
    command = [sys.executable, "benchmarks/scale.py", *(small if args.small else [])]
    print(f"\n**{title}**\n\n{run.finished(title, command, args.device, deadline).stdout}The aim on an H100 is 180 s.")


def compare(name: str, args: argparse.Namespace, folder: str, deadline: float) -> None:
    """Runs one of `run.CASES` with the peers that are installed, and says how it stands to its target."""
    case = run.CASES[name]
    job = Job(folder, args.device, small=args.small, **case.settings)
    sides = [side for side in case.sides if side.name != "TorchKGE"]  # It has no target, and it is slow.
    results = run.measure(case._replace(sides=sides), job, {"wn9": args.wn9, "wn18rr": args.wn18rr}, deadline)
    if args.small:
        return
    if name == "large":
        print("\nThe target on an H100 is 20 million triples a second.")
    elif name in _TARGETS:
        peer, wanted = _TARGETS[name]
        ratio = f"{results[peer]['steady'] / results['mkge_jax']['steady']:.1f}×" if peer in results else "not measured"
        print(f"\nThe target on an H100 is {wanted}× {peer}'s speed. Here: {ratio}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="try the script on a CPU; its figures mean nothing")
    for name in ("wn9", "wn18rr"):
        parser.add_argument(f"--{name}", default="", help="its folder; by default a graph of its size is generated")
    args = parser.parse_args()
    args.device = "cpu" if args.small else "cuda"
    args.wn9, args.wn18rr = (path and os.path.abspath(path) for path in (args.wn9, args.wn18rr))
    os.chdir(ROOT)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.environ["HF_HUB_OFFLINE"] = "1"

    parts: dict[str, Callable[..., None]] = {
        "main": functools.partial(train, "The main job", ["--flagfile=launch/wn.flags"]),
        "default": functools.partial(train, "The default model on the same graph", ["--data=wordnet"]),
    }
    for name in ("kernel", "transe", "ranking-l1", "ranking-l2", "large"):
        parts[name] = functools.partial(compare, name)
    parts["scale"] = at_scale
    allowed = 10 * SECONDS if args.small else SECONDS  # A busy CPU should not fail the trial.
    started, failed = time.monotonic(), []
    for name, part in parts.items():
        deadline = min(started + allowed, time.monotonic() + _LARGEST_SHARE * allowed)
        with tempfile.TemporaryDirectory() as folder:
            try:
                part(args, folder, deadline)
            except run.Failure as failure:
                print(f"\n**Failed: {name}**\n\n{failure}")
                failed.append(name)
        sys.stdout.flush()
    print(f"\nEnded after {time.monotonic() - started:.0f} s. Failed: {', '.join(failed) or 'none'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
