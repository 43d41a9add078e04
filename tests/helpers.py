"""Small graphs and models for the tests."""

import dataclasses
import io
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image

import mkge_jax
from mkge_jax import pipeline
from mkge_jax.config import Config
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.graph.graph import Entity, Graph, ReadyMade
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import catalogue as modalities
from mkge_jax.modalities.protocol import Context
from mkge_jax.training.fit import Fitting

ROOT = Path(__file__).parents[1]
BENCHMARKS = Path(os.environ.get("MKGE_BENCHMARKS", ROOT.parent / "shared/data"))
needs_benchmarks = pytest.mark.skipif(not BENCHMARKS.is_dir(), reason="MKGE_BENCHMARKS is not set")

QUICK = [
    "--text_encoder=cnn",
    "--dim=16",
    "--word_dim=16",
    "--hidden=8",
    "--epochs=12",
    "--eval_every=4",
    "--encoder_learning_rate=0.01",
]
COLOURS = ["red", "green", "blue", "black", "white", "pink"]
KINDS = ["chair", "lamp", "kettle", "scarf", "drum", "spoon", "rug", "clock"]


def shared_root(tmp_path_factory):
    """A temporary folder that all workers of this test run see."""
    root = tmp_path_factory.getbasetemp()
    return root.parent if "PYTEST_XDIST_WORKER" in os.environ else root


def made_once(tmp_path_factory, name, fill):
    """A folder that the first worker to ask fills with `fill(folder)`. The others wait, and share it."""
    folder = shared_root(tmp_path_factory) / name
    with filelock.FileLock(f"{folder}.lock"):
        if not (done := folder.with_suffix(".done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            done.touch()
    return folder


def write_shop(folder):
    """48 items, each with a colour and a kind that its description gives away, and ready-made image features."""
    items = [(f"item{i}", COLOURS[i % 6], KINDS[i // 6]) for i in range(48)]
    facts = [
        row
        for item, colour, kind in items
        for row in ((item, "has_colour", colour), (item, "is_a", kind), (kind, "includes", item))
    ]
    (folder / "triples.tsv").write_text(
        "".join("\t".join(row) + "\n" for row in [("head", "relation", "tail"), *facts])
    )
    rows = [f"{item}\tModel {item[4:]}\tsturdy {colour} {kind}" for item, colour, kind in items]
    rows += [f"{word}\t{word}\t" for word in COLOURS + KINDS]
    rows += ["twin1\tTwin\tred <script>alert(1)</script> lamp", "=twin 2\tTwin\tblue lamp"]
    (folder / "entities.tsv").write_text("id\tname\tdescription\n" + "\n".join(rows) + "\n")
    features = np.eye(8)[np.arange(40) // 6]
    np.savez(folder / "image_features.npz", labels=[item for item, _, _ in items[:40]], features=features)
    return folder


def labelled(graph, split=None):
    rows = graph.triples if split is None else getattr(graph, split)
    return {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in rows.tolist()}


def random_triples(rng, count, entities, relations):
    return np.unique(rng.integers(0, [entities, relations, entities], (count, 3)), axis=0).astype(np.int32)


def random_graph(entities=30, relations=3, count=200, seed=0):
    """A graph with texts, and image features for two entities in three."""
    rng = np.random.default_rng(seed)
    ring = np.stack([np.arange(entities), np.arange(entities) % relations, (np.arange(entities) + 1) % entities], 1)
    rest = rng.permutation(
        [row for row in random_triples(rng, count, entities, relations) if (row[2] - row[0]) % entities != 1]
    )
    texts = [" ".join(rng.choice(COLOURS + KINDS, rng.integers(0, 5))) for _ in range(entities)]
    train = np.concatenate([ring, rest[20:]]).astype(np.int32)
    graph = Graph(
        [f"e{i}" for i in range(entities)],
        [f"r{i}" for i in range(relations)],
        train,
        rest[:10],
        rest[10:20],
        [""] * entities,
        texts,
    )
    present = np.arange(entities) % 3 > 0
    return graph, {"image": Inputs(rng.normal(size=(entities, 5)).astype(np.float32) * present[:, None], present)}


def fitting(config, graph, features, earlier=None):
    """`features` stand in for ready-made ones, where the settings ask for their modality."""
    ready = {name: ReadyMade(inputs, "the test", "digest") for name, inputs in features.items()}
    graph, context = dataclasses.replace(graph, features=ready), Context(None)
    inputs = pipeline.prepare(config, graph, modalities.encoders(config, graph, None), context)
    return Fitting(config, graph, inputs, earlier)


def random_params(rng, entities, relations, dim=4, draw=None, **settings):
    config = Config(**{"evidence": 0, "reciprocal": False, "fusion": "terms", "norm": 1, "dim": dim, **settings})
    scorer = Scorer.of(config)
    draw = draw or (lambda shape: rng.normal(size=shape))
    rows = relations * (1 + config.reciprocal)
    shapes = {"transh": {"normal": (dim,)}, "transr": {"matrix": (dim, dim)}}.get(config.interaction, {}) | {
        "vector": (dim,)
    }
    shapes = {"phase": (dim // 2,)} if config.interaction == "rotate" else shapes
    table = {name: draw((rows, *shape)).astype(np.float32) for name, shape in shapes.items()}
    return Params({view: draw((entities, dim)).astype(np.float32) for view in scorer.views}, table, scorer)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_picture(path, colour="red", size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(Image.new("RGB", size, colour)))
    return path


def start(*arguments, devices=1, **options):
    """The command line in a process of its own."""
    command = [sys.executable, "-m", "mkge_jax.main", *map(str, arguments)]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | options.pop("env", {})
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env, **options)


def two_hosts():
    """The flags by which two processes meet on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--process_count=2"]


def on_two_hosts(script, *arguments, statuses=(0, 0), **options):
    """Runs Python source in two processes that are given the flags to join each other. Returns what each printed."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments), *two_hosts()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, f"--process_id={number}"], **pipes, **options) for number in (0, 1)]
    try:
        return [finish(process, status) for process, status in zip(processes, statuses, strict=True)]
    finally:
        for process in processes:
            process.kill()


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def catalogue(items=500, seed=0):
    """Rows and entities. An item's group suggests its type, and its town settles its country."""
    rng, rows = np.random.default_rng(seed), []
    for item in range(items):
        group, town = rng.integers(20), rng.integers(items // 10)
        kind = group % 5 if rng.random() < 0.8 else rng.integers(5)
        ends = {"in_group": f"group{group}", "has_type": f"type{kind}", "made_in": f"town{town}"}
        ends |= {"from_country": f"country{town % 7}", "has_ability": f"ability{3 * group + rng.integers(4)}"}
        rows += [(f"item{item}", relation, end) for relation, end in ends.items()]
    rows += [(f"town{town}", "in_country", f"country{town % 7}") for town in range(items // 10)]
    labels = sorted({label for head, _, tail in rows for label in (head, tail)})
    return rows, {label: Entity(kind=label.rstrip("0123456789")) for label in labels}


def trained(graph, **settings):
    """A small run of the default model, with nothing written."""
    return mkge_jax.train(mkge_jax.configure(graph, **{"dim": 32, "epochs": 12, "eval_every": 12} | settings), graph)


def mrr(result, view="default"):
    return result.metrics["link_prediction"][view]["filtered"]["mrr"]
