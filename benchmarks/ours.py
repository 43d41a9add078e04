"""mkge_jax's side of each benchmark."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from job import Job, pixels, timed, until

from mkge_jax import presets, sharding
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.frozen import FrozenText
from mkge_jax.modalities.protocol import Modality
from mkge_jax.modalities.structure import Structure
from mkge_jax.modalities.text_cnn import TextCnn
from mkge_jax.pretrained import frozen, identity
from mkge_jax.retrieval.ranking import Ranker
from mkge_jax.training import state, step

WN18RR = (40_943, 86_835)


def _structure(entities: int) -> dict[Modality, Inputs]:
    rows = np.arange(entities, dtype=np.int32)[:, None]
    return {Structure(start_small=True): Inputs(rows, np.ones(entities, bool))}


def _trainer(problem: state.Problem) -> tuple[Callable[[], float], Callable[[], dict]]:
    """A function that trains one block and returns its loss per triple, and one that returns the parameters."""
    mesh, blocks = sharding.make_mesh(1), itertools.count()
    train, data, current = step.build(problem, mesh), problem.place(mesh), [state.initial(problem, mesh)]

    def block() -> float:
        current[0], losses = train(current[0], data, np.int32(next(blocks)), np.int32(1))
        return np.asarray(losses)[0] * problem.plan.blocks / problem.plan.triples

    return block, lambda: current[0].params


def _margin_epoch(job: Job, with_text: bool) -> dict[str, Any]:
    graph = job.arrays()
    entities, relations = job.tables(graph)
    config = presets.check(
        preset="paper", modalities="structure,text" if with_text else "structure", optimizer="sgd", relation_weight=0,
        dim=job.dim, norm=job.norm, batch_size=job.batch, margin=job.margin, learning_rate=job.rate,
    )  # fmt: skip
    inputs = _structure(len(entities))
    if with_text:
        inputs[TextCnn(config, [""] * graph["tokens"].max())] = Inputs(graph["tokens"], graph["tokens"][:, 0] > 0)
    start = {"structure": entities, "relation": {"vector": relations}}
    problem = state.Problem.of(config, graph["train"], len(relations), inputs, start)
    return timed(_trainer(problem)[0], job.repeats)


def transe(job: Job) -> dict[str, Any]:
    return _margin_epoch(job, False)


def text_cnn(job: Job) -> dict[str, Any]:
    return _margin_epoch(job, True)


def ranking(job: Job) -> dict[str, Any]:
    """Each repeat builds the filters anew and sends the tables to the device again."""
    graph = job.arrays()
    entities, relations = job.tables(graph)
    scorer = Scorer.of(presets.check(preset="paper", modalities="structure", norm=job.norm))
    params, mesh = Params({"structure": entities}, {"vector": relations}, scorer), sharding.make_mesh(1)
    known = np.concatenate([graph[split] for split in ("train", "valid", "test")])
    return timed(lambda: Ranker(graph["test"], known, mesh)(params).filtered.mean(), job.repeats)


def complex_to_mrr(job: Job) -> dict[str, Any]:
    graph = job.arrays()
    config = presets.check(
        modalities="structure",
        evidence=0,
        negatives=0,
        n3=0,
        dim=job.dim,
        batch_size=job.batch // 2,
        learning_rate=job.rate,
    )
    epoch, params = _trainer(
        state.Problem.of(config, graph["train"], int(graph["counts"][1]), _structure(int(graph["counts"][0])))
    )
    rank = Ranker(
        graph["valid"], np.concatenate([graph[split] for split in ("train", "valid", "test")]), sharding.make_mesh(1)
    )
    return until(
        job.target,
        epoch,
        lambda: np.mean(
            1 / rank(Params({"fused": params()["structure"]}, params()["relation"], Scorer.of(config))).filtered
        ),
    )


def alexnet(job: Job) -> dict[str, Any]:
    encoder, crops = frozen.ImageEncoder(identity.resolve("alexnet", f"{job.folder}/alexnet.pth")), pixels(job.batch)
    encoder.batch_size = job.batch
    return timed(lambda: np.linalg.norm(encoder(list(crops))), job.repeats)


def _generated(entities: int, count: int) -> np.ndarray:
    """Uniform triples, the worst case for caches, in which every entity occurs."""
    triples = np.random.default_rng(0).integers(0, [entities, 11, entities], (count, 3), np.int32)
    triples[:entities, 0] = np.arange(entities)
    return triples


def scaling(job: Job) -> dict[str, Any]:
    """The time for WN18RR's number of triples, on a graph `scale` times its size."""
    entities, count = (size * job.scale for size in WN18RR)
    config = presets.check(modalities="structure", evidence=0, dim=job.dim, negatives=256, batch_size=job.batch)
    problem = state.Problem.of(config, _generated(entities, count), 11, _structure(entities))
    result = timed(_trainer(problem)[0], job.repeats)
    return result | {"steady": result["steady"] * problem.plan.blocks / job.scale}


def large(job: Job) -> dict[str, Any]:
    """An epoch over 20 million triples and 5 million entities with text features, then ranking 1,000 triples."""
    entities, count = 5_000_000, 20_000_000
    config = presets.check(
        modalities="structure,text", evidence=0, dim=job.dim, hidden=256, negatives=256, batch_size=job.batch
    )
    text = Inputs(np.random.default_rng(0).standard_normal((entities, 384), np.float32), np.ones(entities, bool))
    triples = _generated(entities, count)
    problem = state.Problem.of(
        config, triples, 11, _structure(entities) | {FrozenText(256, 0.1, identity.PINNED["minilm"]): text}
    )
    block, params = _trainer(problem)
    result = timed(lambda: np.mean([block() for _ in range(problem.plan.blocks)]), job.repeats)
    started = time.perf_counter()
    Ranker(triples[-1000:], triples, sharding.make_mesh(1))(
        Params({"fused": params()["structure"]}, params()["relation"], Scorer.of(config))
    )
    return result | {
        "note": f"{count / result['steady'] / 1e6:.1f} million triples/s; "
        f"ranked in {time.perf_counter() - started:.1f} s"
    }


def loading(job: Job) -> dict[str, Any]:
    from mkge_jax.io.sources import load_graph

    started = time.perf_counter()
    graph = load_graph(f"{job.folder}/triples.tsv")
    return {"steady": time.perf_counter() - started, "compile": 0, "check": len(graph.triples)}
