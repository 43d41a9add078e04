"""mkge_jax's side of each benchmark."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from job import Job, generated

from mkge_jax import presets, sharding
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.frozen import FrozenText
from mkge_jax.modalities.protocol import Modality
from mkge_jax.modalities.structure import Structure
from mkge_jax.modalities.text_cnn import TextCnn
from mkge_jax.pretrained import identity
from mkge_jax.retrieval.ranking import Ranker
from mkge_jax.training import state, step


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
    return job.timed(_trainer(problem)[0])


def transe(job: Job) -> dict[str, Any]:
    return _margin_epoch(job, False)


def text_cnn(job: Job) -> dict[str, Any]:
    return _margin_epoch(job, True)


def _known(graph: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([graph[split] for split in ("train", "valid", "test")])


def ranking(job: Job) -> dict[str, Any]:
    """Each repeat builds the filters anew. The tables start on the device, as the peers' do."""
    graph = job.arrays()
    entities, relations = job.tables(graph)
    config = presets.check(preset="paper", modalities="structure", interaction=job.interaction, norm=job.norm)
    params = jax.device_put(Params({"structure": entities}, {"vector": relations}, Scorer.of(config)))
    known, mesh = _known(graph), sharding.make_mesh(1)
    return job.timed(lambda: Ranker(graph["test"], known, mesh)(params).filtered.mean())


def _seven_terms(job: Job, method: str) -> tuple[dict[str, Any], Callable[[str], np.ndarray]]:
    """Times ranking under the paper's score. Also returns a function from a method to its ranks."""
    graph = job.arrays()
    entities, relations = job.tables(graph)
    scorer = Scorer.of(presets.check(preset="paper", modalities="structure,text,image", norm=1))
    # Multiples of 1/256 add up exactly in any order, so the two paths must give the very same ranks.
    entities, relations = np.round(entities * 256) / 256, np.round(relations * 256) / 256
    views = {view: np.roll(entities, shift, axis=0) for shift, view in enumerate(scorer.views)}
    params, known = jax.device_put(Params(views, {"vector": relations}, scorer)), _known(graph)

    def ranks(method: str) -> np.ndarray:
        return Ranker(graph["test"], known, sharding.make_mesh(1), method)(params).filtered

    return job.timed(lambda: ranks(method).mean()), ranks


def portable_ranks(job: Job) -> dict[str, Any]:
    return _seven_terms(job, "portable")[0]


def kernel_ranks(job: Job) -> dict[str, Any]:
    """On a CPU the kernel is interpreted."""
    method = "interpret" if job.device == "cpu" else "kernel"
    result, ranks = _seven_terms(job, method)
    by_kernel = ranks(method)
    if different := int((by_kernel != ranks("portable")).sum()):
        raise RuntimeError(f"{different:,} of the kernel's {by_kernel.size:,} ranks differ from the portable path's.")
    return result | {"note": f"all {by_kernel.size:,} ranks equal"}


def large(job: Job) -> dict[str, Any]:
    """An epoch over 20 million triples and 5 million entities with text features, then ranking 1,000 triples."""
    entities, count = job.sized(5_000_000), job.sized(20_000_000)
    config = presets.check(
        modalities="structure,text", evidence=0, dim=job.dim, hidden=256, negatives=256, batch_size=job.batch
    )
    # Repeated rows cost training the same as distinct ones, and take far less time to make.
    features = np.resize(np.random.default_rng(0).standard_normal((10_000, 384), np.float32), (entities, 384))
    text = Inputs(features, np.ones(entities, bool))
    triples = generated(entities, 11, count)
    inputs = _structure(entities) | {FrozenText(config.hidden, config.feature_dropout, identity.PINNED["minilm"]): text}
    problem = state.Problem.of(config, triples, 11, inputs)
    block, params = _trainer(problem)
    result = job.timed(lambda: np.mean([block() for _ in range(problem.plan.blocks)]))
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

    started, graph = job.clock(), load_graph(f"{job.folder}/triples.tsv")
    return {"steady": job.clock() - started, "check": len(graph.triples)}
