"""Training and ranking beside other libraries, each in a process of its own, from the same data and vectors."""

import dataclasses
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from job import SIZES, Failure, Job, Line, generated

_PACKAGES = {"PyG": "torch_geometric", "PyKEEN": "pykeen", "plain PyTorch": "torch", "TorchKGE": "torchkge"}


class Case(NamedTuple):
    """
    Attributes:
        ours: a function in `ours.py`; `others` has the `module.function` of each that it is compared with.
        check: what the functions return, to show that they did the same work.
        tolerance: how far another's check may lie from ours, as a share of it.
    """

    work: str
    data: str
    ours: str
    others: dict[str, str]
    settings: dict[str, Any]
    check: str
    tolerance: float = 1e-4


_PLAIN = {"plain PyTorch": "peers.pytorch_ranking"}
_RANKERS = {"TorchKGE": "peers.torchkge_ranking", "PyKEEN": "peers.pykeen_ranking"}
_WIDE = {"dim": 256, "repeats": 3}
CASES = {
    "transe": Case(
        "A TransE epoch on WN9-IMG: 50 dimensions, L2, batches of 128, SGD",
        "wn9",
        "transe",
        {"PyG": "peers.pyg_transe", "TorchKGE": "peers.torchkge_transe", "PyKEEN": "peers.pykeen_transe"},
        {"norm": 2, "repeats": 10},
        "loss",
        0.05,
    ),
    "ranking-l1": Case(
        "Filtered L1 ranking on WN9-IMG, 50 dimensions",
        "wn9",
        "ranking",
        _RANKERS | _PLAIN,
        {"batch": 8, "repeats": 3},
        "mean rank",
    ),
    "ranking-l2": Case(
        "Filtered L2 ranking on WN18RR, 256 dimensions", "wn18rr", "ranking", _PLAIN, _WIDE | {"norm": 2}, "mean rank"
    ),
    "ranking-complex": Case(
        "Filtered ComplEx ranking on WN18RR, 256 dimensions",
        "wn18rr",
        "ranking",
        _PLAIN,
        _WIDE | {"interaction": "complex"},
        "mean rank",
    ),
}
FURTHER_CASES = {
    "text-cnn": Case(
        "An epoch with the Text-CNN on WN9-IMG: 50 dimensions, L1, batches of 128, SGD",
        "wn9",
        "text_cnn",
        {"plain PyTorch": "peers.pytorch_text_cnn"},
        {"margin": 4, "rate": 0.001},
        "loss",
        0.1,
    ),
    "loading": Case("Reading and splitting 10 million triples", "tsv", "loading", {}, {}, "triples"),
    "kernel": Case(
        "The L1 kernel on WN18RR: 50 dimensions, the paper's seven terms",
        "wn18rr",
        "kernel_ranks",
        {"the portable path": "ours.portable_ranks"},
        {"repeats": 3},
        "mean rank",
        1e-6,
    ),
    **{
        f"wide-l{norm}": Case(
            f"Filtered L{norm} ranking on WN18RR, 256 dimensions",
            "wn18rr",
            "ranking",
            _PLAIN | {"PyKEEN": _RANKERS["PyKEEN"]},
            {"dim": 256, "batch": 64, "repeats": 2, "norm": norm},
            "mean rank",
        )
        for norm in (1, 2)
    },
    "large-epoch": Case(
        "An epoch of 20 million triples over 5 million entities with text",
        "",
        "large",
        {},
        {"dim": 128, "batch": 32768, "repeats": 2},
        "loss",
    ),
}
"""Run only by name. The last four are meant for a GPU."""


def write_graph(job: Job, source: str) -> None:
    from mkge_jax.io.sources import load_graph
    from mkge_jax.modalities import vocabulary

    graph = load_graph(source)
    tokens = vocabulary.encode(graph.texts, vocabulary.build(graph.texts, graph.trained, 128, "")[0], 128).values
    splits = {"train": graph.train, "valid": graph.valid, "test": graph.test}
    np.savez(Path(job.folder, "graph.npz"), counts=[len(graph.entities), len(graph.relations)], tokens=tokens, **splits)


def _write_generated(job: Job, name: str) -> None:
    """Random triples in the numbers of a data set that is not at hand."""
    (entities, relations, *splits), rng = SIZES[name], np.random.default_rng(0)
    entities, train, valid, test = map(job.sized, (entities, *splits))
    triples = rng.permutation(generated(entities, relations, valid + test + train))
    parts = dict(zip(("valid", "test", "train"), np.split(triples, [valid, valid + test]), strict=True))
    tokens = rng.integers(1, entities, (entities, 10), np.int32)
    np.savez(Path(job.folder, "graph.npz"), counts=[entities, relations], tokens=tokens, **parts)


def _write_tsv(job: Job) -> None:
    with Path(job.folder, "triples.tsv").open("w") as file:
        for seed in range(1 if job.quick else 100):
            rows = np.random.default_rng(seed).integers(0, [10**6, 200, 10**6], (100_000, 3)).tolist()
            file.writelines(f"entity_{h}\trelation_{r}\tentity_{t}\n" for h, r, t in rows)


def lines(case: Case, job: Job) -> Iterator[Line]:
    """A GPU's machine may have no network, so there a data set without a folder is generated."""
    job, notes = dataclasses.replace(job, **case.settings), []
    if case.data == "tsv":
        _write_tsv(job)
    elif case.data and (job.quick or (job.device != "cpu" and job.source(case.data) == case.data)):
        _write_generated(job, case.data)
        notes.append("random triples")
    elif case.data:
        job.apart("libraries.write_graph", job.source(case.data))
    ours = job.apart(f"ours.{case.ours}")
    notes += [ours["note"]] if "note" in ours else []
    notes += [f"our first call {ours['first']:.1f} s"] if "first" in ours else []
    notes.append(f"{case.check} {ours['check']:,.6g}")
    if not case.others:
        yield Line(case.work, ours["steady"], note="; ".join(notes))
    for name, function in case.others.items():
        if not importlib.util.find_spec(_PACKAGES.get(name, "jax")):
            yield Line(case.work, ours["steady"], name, note="not installed")
            continue
        theirs = job.apart(function)
        checks = f"{'; '.join(notes)} and {theirs['check']:,.6g}"
        if not job.quick and not abs(theirs["check"] / ours["check"] - 1) <= case.tolerance:
            raise Failure(f"{name} did other work: {checks}.")
        yield Line(case.work, ours["steady"], name, theirs["steady"], checks)
