"""Runs mkge_jax beside its peers, each in a process of its own, and prints Markdown tables."""

import argparse
import dataclasses
import importlib
import importlib.util
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from job import SIZES, Job, generated


class Failure(Exception):
    """A contestant failed, ran out of time, or did other work than the first."""


class Side(NamedTuple):
    """A contestant: its `module.function`, settings of its own, and the package that it needs."""

    name: str
    function: str
    settings: dict[str, Any] = {}
    package: str = "jax"


class Case(NamedTuple):
    """The first of the `sides` is what the others are compared with."""

    title: str
    data: str
    sides: list[Side]
    settings: dict[str, Any]
    check: str
    tolerance: float | None
    """How far a side's check may lie from the first's, as a share of it."""


_PACKAGES = {
    "PyG": "torch_geometric",
    "PyKEEN": "pykeen",
    "PyTorch": "torch",
    "TorchKGE": "torchkge",
    "torchvision": "torchvision",
}


def _sides(ours: str, **peers: str) -> list[Side]:
    others = [Side(name, f"peers.{function}", package=_PACKAGES[name]) for name, function in peers.items()]
    return [Side("mkge_jax", f"ours.{ours}"), *others]


_EPOCH = _sides("transe", PyG="pyg_transe", TorchKGE="torchkge_transe", PyKEEN="pykeen_transe")
_RANKING = _sides("ranking", PyTorch="pytorch_ranking", TorchKGE="torchkge_ranking", PyKEEN="pykeen_ranking")
_WIDE = {"dim": 256, "batch": 64, "repeats": 2}
CASES = {
    "transe": Case(
        "WN9, a TransE epoch: d 50, L2, batch 128, SGD", "wn9", _EPOCH, {"norm": 2, "repeats": 10}, "loss", 0.05
    ),
    "text": Case(
        "WN9, an epoch with the Text-CNN: d 50, L1, batch 128, SGD",
        "wn9",
        _sides("text_cnn", PyTorch="pytorch_text_cnn"),
        {"margin": 4, "rate": 0.001},
        "loss",
        0.1,
    ),
    "ranking": Case("WN9, filtered ranking: d 50, L1", "wn9", _RANKING, {"batch": 8, "repeats": 3}, "mean rank", 1e-4),
    "ranking-l1": Case("WN18RR, filtered ranking: d 256, L1", "wn18rr", _RANKING, _WIDE, "mean rank", 1e-4),
    "ranking-l2": Case(
        "WN18RR, filtered ranking: d 256, L2", "wn18rr", _RANKING, _WIDE | {"norm": 2}, "mean rank", 1e-4
    ),
    "kernel": Case(
        "WN18RR, filtered ranking by the portable path and by the kernel: d 50, L1, the paper's seven terms",
        "wn18rr",
        [Side("portable", "ours.portable_ranks"), Side("kernel", "ours.kernel_ranks")],
        {"repeats": 3},
        "mean rank",
        1e-6,
    ),
    "alexnet": Case(
        "AlexNet to fc7, 64 decoded images",
        "weights",
        _sides("alexnet", torchvision="torchvision_alexnet"),
        {"batch": 64},
        "norm of fc7",
        1e-4,
    ),
    "scaling": Case(
        "86,835 triples of a generated graph: ComplEx, d 128, 256 negatives",
        "",
        [Side(f"{n}× WN18RR", "ours.scaling", {"scale": n}) for n in (1, 10, 100)],
        {"dim": 128, "batch": 1024, "repeats": 3},
        "loss",
        None,
    ),
    "loading": Case(
        "Reading and splitting 10 million triples over 1 million entities",
        "tsv",
        _sides("loading"),
        {},
        "triples",
        None,
    ),
    "large": Case(
        "An epoch of 20 million triples, 5 million entities, text features",
        "",
        _sides("large"),
        {"dim": 128, "batch": 32768, "repeats": 2},
        "loss",
        None,
    ),
}
GPU_ONLY = ("kernel", "ranking-l1", "ranking-l2", "large")
"""Left out on a CPU unless asked for by name: they take long there."""


def write_graph(job: Job, source: str) -> dict[str, Any]:
    from mkge_jax.io.sources import load_graph
    from mkge_jax.modalities import vocabulary

    graph = load_graph(source)
    tokens = vocabulary.encode(graph.texts, vocabulary.build(graph.texts, graph.trained, 128, "")[0], 128).values
    splits = {"train": graph.train, "valid": graph.valid, "test": graph.test}
    np.savez(Path(job.folder, "graph.npz"), counts=[len(graph.entities), len(graph.relations)], tokens=tokens, **splits)
    return {}


def write_generated(job: Job, name: str) -> dict[str, Any]:
    """Random triples in the numbers of a data set that is not at hand."""
    entities, relations, *splits = SIZES[name]
    entities, train, valid, test = map(job.sized, (entities, *splits))
    triples = np.random.default_rng(0).permutation(generated(entities, relations, valid + test + train))
    parts = dict(zip(("valid", "test", "train"), np.split(triples, [valid, valid + test]), strict=True))
    np.savez(Path(job.folder, "graph.npz"), counts=[entities, relations], **parts)
    return {}


def write_tsv(job: Job) -> dict[str, Any]:
    with Path(job.folder, "triples.tsv").open("w") as file:
        for seed in range(100):
            rows = np.random.default_rng(seed).integers(0, [10**6, 200, 10**6], (100_000, 3)).tolist()
            file.writelines(f"entity_{h}\trelation_{r}\tentity_{t}\n" for h, r, t in rows)
    return {}


def finished(
    name: str, command: list[str], device: str, deadline: float | None, **variables: str
) -> subprocess.CompletedProcess:
    """Runs a command on `device` and no other. It is stopped at the `deadline`, a `time.monotonic`."""
    env = os.environ | {"JAX_PLATFORMS": device} | variables
    timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} ran out of time.") from None
    if done.returncode:
        raise Failure(f"{name} failed:\n{done.stderr[-3000:]}")
    return done


def apart(function: str, job: Job, *arguments: str, deadline: float | None = None) -> dict[str, Any]:
    """Calls `module.function` in a new process, with no compilation cache."""
    request, started = json.dumps([function, dataclasses.asdict(job), arguments]), time.perf_counter()
    command = [sys.executable, __file__, f"--call={request}"]
    done = finished(function, command, job.device, deadline, JAX_ENABLE_COMPILATION_CACHE="false")
    return json.loads(done.stdout.splitlines()[-1]) | {"whole": time.perf_counter() - started}


def call(request: str) -> None:
    function, fields, arguments = json.loads(request)
    module, name = function.split(".")
    result = getattr(importlib.import_module(module), name)(Job(**fields), *arguments)
    result["memory"] = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB"
    if fields["device"] == "cuda" and module == "ours":
        result["memory"] += (
            f", GPU {sys.modules['jax'].devices()[0].memory_stats()['peak_bytes_in_use'] / 2**30:.2f} GB"
        )
    elif fields["device"] == "cuda" and module == "peers":
        result["memory"] += f", GPU {sys.modules['torch'].cuda.max_memory_allocated() / 2**30:.2f} GB"
    print(json.dumps(result))


def _prepare(case: Case, job: Job, sources: dict[str, str], deadline: float | None) -> str:
    """Writes the case's input to the job's folder. Returns what the title must say about it."""
    if sources.get(case.data):
        apart("run.write_graph", job, sources[case.data], deadline=deadline)
    elif case.data in sources:
        write_generated(job, case.data)
        return " (random triples of its size in place of the data set)"
    elif case.data:
        apart({"weights": "peers.write_alexnet", "tsv": "run.write_tsv"}[case.data], job, deadline=deadline)
    return ""


def _row(name: str, result: dict[str, Any], first: dict[str, Any]) -> str:
    steady, check = result["steady"], result["check"]
    cells = [
        name,
        f"{steady * 1e3:.1f} ms" if steady < 1 else f"{steady:.2f} s",
        f"{steady / first['steady']:.2f}×",
        f"{result['compile']:.1f} s",
        f"{result['whole']:.1f} s",
        result["memory"],
        f"{check:,.{0 if check > 1e5 else 3}f}" + (f" ({result['note']})" if "note" in result else ""),
    ]
    return f"| {' | '.join(cells)} |"


def measure(case: Case, job: Job, sources: dict[str, str], deadline: float | None = None) -> dict[str, dict[str, Any]]:
    """Prints a row for each side as it ends, and returns the results of those that are installed."""
    remark = _prepare(case, job, sources, deadline) + (" (shrunk for a trial)" if job.small else "")
    print(f"\n**{case.title}**{remark}\n")
    print(f"| | time | ratio | warm-up | whole process | peak memory | {case.check} |\n|---|--:|--:|--:|--:|--:|--:|")
    results: dict[str, dict[str, Any]] = {}
    for side in case.sides:
        if not importlib.util.find_spec(side.package):
            print(f"| {side.name} | not installed | | | | | |")
            continue
        results[side.name] = apart(side.function, dataclasses.replace(job, **side.settings), deadline=deadline)
        print(_row(side.name, results[side.name], results[case.sides[0].name]), flush=True)
    for name, result in results.items():
        if case.tolerance and not abs(result["check"] / results[case.sides[0].name]["check"] - 1) <= case.tolerance:
            raise Failure(f"{name} did other work: its {case.check} is off by a share of more than {case.tolerance}.")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all that suit the device")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name in ("wn9", "wn18rr"):
        parser.add_argument(f"--{name}", default=name, help="a folder to use in place of the download")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.call:
        return call(args.call)
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"no case is called {', '.join(unknown)}")
    for name in args.cases or [name for name in CASES if args.device == "cuda" or name not in GPU_ONLY]:
        with tempfile.TemporaryDirectory() as folder:
            job = Job(folder, args.device, **CASES[name].settings)
            try:
                measure(CASES[name], job, {"wn9": args.wn9, "wn18rr": args.wn18rr})
            except Failure as failure:
                sys.exit(str(failure))
    return None


if __name__ == "__main__":
    main()
