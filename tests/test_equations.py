"""Scores, losses and gradients against `reference`."""

import helpers
import jax
import numpy as np
import pytest
import reference

import mkge_jax
from mkge_jax import presets, sharding
from mkge_jax.embedding.interactions import INTERACTIONS
from mkge_jax.modalities.encoders import Encoders
from mkge_jax.modalities.text_cnn import TextCnn
from mkge_jax.training import state, step


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("interaction", INTERACTIONS)
@pytest.mark.parametrize("modalities", ["structure", "structure,text,image"])
def test_scores(interaction, norm, modalities):
    rng = np.random.default_rng(0)
    params = helpers.random_params(rng, 9, 3, interaction=interaction, norm=norm, modalities=modalities, mu=0.5, eta=2)
    triples = helpers.random_triples(rng, 20, 9, 3)
    expected = [reference.score(params, triple, mu=0.5, eta=2) for triple in triples]
    np.testing.assert_allclose(mkge_jax.score_fn(params, triples), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("windows", [(2,), (1, 3)])
def test_text_cnn_ignores_padding_and_handles_short_texts(windows):
    rng = np.random.default_rng(0)
    words, layer = rng.normal(size=(9, 3)), {}
    for number, size in enumerate(windows):
        layer |= {
            f"kernel{number}": rng.normal(size=(size, 3, 4 // len(windows))),
            f"bias{number}": rng.normal(size=4 // len(windows)),
        }
    words[0] = 100  # Were padding ever read, it would win.
    tokens = np.array([[1, 2, 3, 4, 5], [6, 0, 0, 0, 0], [0, 0, 0, 0, 0], [7, 7, 7, 0, 0], [8, 1, 0, 0, 0]])
    encoders = Encoders(
        {"words": words, "text": layer}, (TextCnn(mkge_jax.Config(windows=windows), "abcdefgh"),), 4, False
    )
    expected = [reference.text_cnn(words, layer, windows, row) if row.any() else np.zeros(4) for row in tokens]
    np.testing.assert_allclose(mkge_jax.encode_text(encoders, tokens), expected, atol=1e-5)


def views_of(config, params, inputs, entity):
    own = {"structure": params["structure"][entity]}
    if "text" in inputs and inputs["text"].present[entity]:
        own["text"] = reference.text_cnn(params["words"], params["text"], config.windows, inputs["text"].values[entity])
    if "image" in inputs and inputs["image"].present[entity]:
        layer = params["image"]
        x = (inputs["image"].values[entity] - layer["centre"]) * layer["scale"]
        own["image"] = 0.1 * x @ layer["matrix"]["kernel"]
        if config.hidden:
            own["image"] += (
                0.1 * np.maximum(x @ layer["inner"]["kernel"] + layer["inner"]["bias"], 0) @ layer["outer"]["kernel"]
            )
    return {
        name: reference.ball(view) if config.unit_ball and name != "structure" else view for name, view in own.items()
    }


def margin_loss(config, params, views, batch):
    def e(a, b, h, r, t):
        return reference.energy(
            config.interaction, config.norm, views[h][a], reference.row(params["relation"], r), views[t][b]
        )

    total, c = 0.0, batch.corruption
    for n, (h, r, t) in enumerate(batch.triples):
        corrupted = (batch.negatives[n], r, t) if c.for_head[n] else (h, r, batch.negatives[n])
        for weight, wrong in (
            (c.has_entity[n], corrupted),
            (config.relation_weight * c.has_relation[n], (h, c.relation[n], t)),
        ):
            gaps = [
                (w, e(a, b, h, r, t) - e(a, b, *wrong))
                for a, b, w in reference.seven_terms(config.mu, config.eta)
                if all(a in views[x] and b in views[y] for x, _, y in ((h, r, t), wrong))
            ]
            if config.loss == "margin":
                total += weight * sum(w * max(config.margin + gap, 0) for w, gap in gaps)
            else:
                total += weight * max(config.margin + sum(w * gap for w, gap in gaps), 0)
    return total


def softmax_loss(config, params, views, batch):
    fused, count = [sum(own.values()) for own in views], 2

    def score(h, r, t):
        return -reference.energy(
            config.interaction, config.norm, fused[h], reference.row(params["relation"], r), fused[t]
        )

    def cross_entropy(logits, answer):
        return np.log(np.exp(logits).sum()) - logits[answer]

    total, entities = 0.0, range(len(views))
    for h, r, t in batch.triples:
        back = r + count * config.reciprocal
        heads = [score(t, back, x) if config.reciprocal else score(x, r, t) for x in entities]
        total += (cross_entropy([score(h, r, x) for x in entities], t) + cross_entropy(heads, h)) / 2
        logits = [
            (score(h, x, t) + score(t, x + count, h)) / 2 if config.reciprocal else score(h, x, t) for x in range(count)
        ]
        total += config.relation_weight * cross_entropy(logits, r)
        if config.n3:
            factors = [(1, fused[h]), (1, fused[t]), *((0.5, params["relation"]["vector"][x]) for x in (r, back))]
            total += config.n3 * sum(w * np.sum(np.abs(reference.as_complex(x)) ** 3) for w, x in factors)
    return total


PAPER = {"preset": "paper", "mu": 0.5, "eta": 2, "margin": 1}
SOFTMAX = {
    "text_encoder": "cnn",
    "negatives": 0,
    "structure_dropout": 0,
    "view_dropout": 0,
    "feature_dropout": 0,
    "evidence": 0,
    "relation_weight": 0.3,
    "hidden": 3,
}


@pytest.mark.parametrize(
    "settings",
    [
        PAPER,
        PAPER | {"loss": "joint_margin", "norm": 2, "windows": (1, 2)},
        PAPER | {"interaction": "transh", "sampling": "bern"},
        PAPER | {"interaction": "transr", "norm": 2},
        SOFTMAX | {"n3": 0.1},
        SOFTMAX | {"interaction": "rotate", "norm": 1, "reciprocal": False, "n3": 0},
    ],
    ids=["paper", "joint", "transh", "transr", "complex", "rotate"],
)
def test_one_sgd_step_follows_the_gradient_of_the_loss(settings):
    graph, features = helpers.random_graph(entities=9, relations=2, count=40)
    settings = settings | {
        "dim": 4,
        "word_dim": 3,
        "batch_size": 99,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "encoder_learning_rate": 0,
    }
    config = presets.check(**settings)
    problem, mesh = helpers.fitting(config, graph, features).problem, sharding.make_mesh()
    first, data = state.initial(problem, mesh), problem.place(mesh)
    first.params["structure"] *= 0.95  # Off the unit sphere, where TransR has no derivative.
    before = jax.tree.map(lambda x: np.array(x, np.float64), first.params)
    sample = jax.shard_map(
        step.Program.of(problem, 1).sample,
        mesh=mesh,
        in_specs=(state.DATA_SPECS, jax.P()),
        out_specs=jax.P(),
        check_vma=False,
    )
    batch = jax.tree.map(lambda x: np.asarray(x[0]), jax.jit(sample)(data, 0)._replace(key=None))
    batch = batch._replace(triples=batch.triples[batch.real])
    assert len(batch.triples) == len(graph.train)
    after, losses = step.build(problem, mesh)(first, data, 0, 1)

    def loss():
        views = [views_of(config, before, problem.data.inputs, entity) for entity in range(9)]
        return (softmax_loss if config.loss == "softmax" else margin_loss)(config, before, views, batch)

    assert float(losses[0]) == pytest.approx(loss(), rel=1e-5)
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after.params), strict=True):
        name, gradient = jax.tree_util.keystr(path, simple=True, separator="/"), np.zeros_like(old)
        for index in np.ndindex(old.shape) if not name.endswith(("centre", "scale")) else ():
            value = old[index]
            old[index] = value + 1e-6
            above = loss()
            old[index] = value - 1e-6
            gradient[index] = (above - loss()) / 2e-6
            old[index] = value
        expected = old - 0.01 * gradient
        if config.unit_ball and name in ("structure", "relation/vector"):
            expected = np.array([reference.ball(x) for x in expected])
        np.testing.assert_allclose(new, expected, atol=2e-5, err_msg=name)


def test_gradient_is_finite_at_distance_zero():
    params = helpers.random_params(None, 2, 1, draw=np.zeros, interaction="rotate", norm=1)
    gradient = jax.grad(lambda p: mkge_jax.score_fn(p, np.zeros(3, int)))(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
