import dataclasses
import subprocess
import sys

import helpers
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding

import mkge_jax
from mkge_jax import score_fn


@pytest.fixture(scope="module")
def model(shop_run):
    return mkge_jax.load(shop_run)


def test_jit_vmap_and_scan_agree(model):
    triples = model.known[:24].reshape(4, 6, 3)
    expected = score_fn(model.params, triples)
    assert (expected.shape, expected.dtype) == ((4, 6), jnp.float32)
    for result in (
        jax.jit(score_fn)(model.params, triples),
        jax.vmap(jax.vmap(score_fn, (None, 0)), (None, 0))(model.params, triples),
        jax.lax.scan(lambda _, t: (None, score_fn(model.params, t)), None, triples)[1],
        (score_fn(model.params, triples, side="head") + score_fn(model.params, triples, side="tail")) / 2,
    ):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_gradients_reach_the_rows_used_and_an_optimiser_can_follow_them(model):
    triple = model.ids(("item0", "is_a", "lamp"))
    gradient = jax.grad(score_fn)(model.params, triple)
    assert set(np.flatnonzero(np.abs(gradient.views["fused"]).sum(1))) == {triple[0], triple[2]}
    moved = optax.apply_updates(model.params, jax.tree.map(lambda g: 0.01 * g, gradient))
    assert score_fn(moved, triple) > score_fn(model.params, triple)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("split_tables", [False, True])
def test_a_callers_mesh(model, axis_type, split_tables):
    triples = model.known[:16]
    expected = np.asarray(score_fn(model.params, triples))
    mesh = jax.make_mesh((4, 2), ("batch", "model"), (axis_type,) * 2)
    sharded = jax.device_put(triples, NamedSharding(mesh, jax.P("batch")))
    params = jax.device_put(model.params, NamedSharding(mesh, jax.P("model"))) if split_tables else model.params
    np.testing.assert_allclose(jax.jit(score_fn)(params, sharded), expected, atol=1e-5)
    with jax.set_mesh(mesh):
        for function in (score_fn, jax.jit(score_fn), jax.jit(jax.vmap(score_fn, (None, 0)))):
            np.testing.assert_allclose(function(params, sharded), expected, atol=1e-5)
        gradient = jax.jit(jax.grad(lambda p, t: score_fn(p, t).sum()))(params, sharded)
    assert np.abs(np.asarray(gradient.views["fused"])).sum() > 0


def test_ids_out_of_range_give_nan(model):
    n, r = len(model.entities), len(model.relations)
    triples = np.array([[0, 0, 1], [n, 0, 1], [0, r, 1], [0, 0, -1], [0, -1, 0]])
    assert np.isnan(score_fn(model.params, triples)).tolist() == [False, True, True, True, True]


def test_bad_arguments_are_named(model):
    with pytest.raises(ValueError, match=r"\[\.\.\., 3\]"):
        score_fn(model.params, np.zeros((3, 2), int))
    with pytest.raises(ValueError, match="side"):
        score_fn(model.params, np.zeros(3, int), side="left")
    with pytest.raises(mkge_jax.UserError, match="item1"):
        model.ids([("itme1", "is_a", "lamp")])


def test_the_public_encoders_give_the_stored_views_and_have_gradients(model):
    tokens = mkge_jax.text_inputs(model, ["Model 0: sturdy red chair"])
    item = model.entities.index("item0")
    np.testing.assert_allclose(mkge_jax.encode_text(model.encoders, tokens)[0], model.tables["text"][item], atol=1e-5)
    np.testing.assert_allclose(
        mkge_jax.project_images(model.encoders, np.eye(8)[0]), model.tables["image"][item], atol=1e-5
    )
    gradient = jax.grad(lambda e: mkge_jax.encode_text(e, tokens).sum() + mkge_jax.project_images(e, np.ones(8)).sum())(
        model.encoders
    )
    assert np.any(gradient.params["words"]) and np.any(gradient.params["image"]["matrix"]["kernel"])


def test_importing_has_no_side_effects():
    script = """
import jax
from absl import flags
before = dict(jax.config.values)
import mkge_jax
mkge_jax.score_fn, mkge_jax.load
assert {k: v for k, v in jax.config.values.items() if k in before} == before
assert not jax._src.xla_bridge.backends_are_initialized()
assert not [module for module in flags.FLAGS.flags_by_module_dict() if "mkge" in module]
import sys
assert not {"torch", "tensorflow_datasets"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("side", ["head", "tail"])
@pytest.mark.parametrize("interaction", [None, "transe", "transr"])
def test_score_all_is_score_fn_of_every_entity(model, side, interaction):
    rng = np.random.default_rng(0)
    params = helpers.random_params(rng, 64, 3, interaction=interaction) if interaction else model.params
    anchors, relations = model.known[:7, 0], model.known[:7, 1]
    triples = np.stack(np.broadcast_arrays(anchors[:, None], relations[:, None], np.arange(64)), axis=-1)
    expected = score_fn(params, triples[..., ::-1] if side == "head" else triples, side)
    score_all = jax.jit(mkge_jax.score_all, static_argnames="side")
    np.testing.assert_allclose(score_all(params, anchors, relations, side=side), expected, atol=1e-4)
    one_by_one = jax.vmap(lambda a, r: mkge_jax.score_all(params, a, r, side))(anchors, relations)
    np.testing.assert_allclose(one_by_one, expected, atol=1e-4)


def test_score_all_needs_little_memory_and_has_gradients(model):
    params = helpers.random_params(np.random.default_rng(0), 5000, 3, 256, interaction="complex", fusion="sum")
    ids = np.zeros(128, np.int32)
    memory = jax.jit(mkge_jax.score_all).lower(params, ids, ids).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= 3 * memory.output_size_in_bytes
    assert np.isnan(mkge_jax.score_all(model.params, [0, 64], 0)).all(1).tolist() == [False, True]
    gradient = jax.grad(lambda p: jax.nn.logsumexp(mkge_jax.score_all(p, 0, 1)))(model.params)
    assert np.abs(gradient.views["fused"]).sum() > 0


def test_tuned_params_are_saved_evaluated_and_asked(model, tmp_path):
    tuned = dataclasses.replace(model.params, views={"fused": model.params.views["fused"][::-1]})
    mkge_jax.save(model.with_params(tuned), tmp_path)
    loaded = mkge_jax.add_entities(mkge_jax.load(tmp_path), {"new": mkge_jax.Entity("Twin", "blue lamp")})
    np.testing.assert_allclose(score_fn(loaded.params, model.known), score_fn(tuned, model.known), atol=1e-5)
    assert mkge_jax.evaluate(loaded)["link_prediction"] != mkge_jax.evaluate(model)["link_prediction"]
    first, second = (mkge_jax.predict(own, "item0", "has_colour", include_known=True) for own in (loaded, model))
    assert first != second


@pytest.mark.parametrize(
    "call",
    [
        lambda model: score_fn(model, [[0, 0, 1]]),
        lambda model: score_fn(model.params, [("item0", "is_a", "lamp")]),
        lambda model: mkge_jax.score_all(model.params, [0, 1], [0, 1, 2]),
        lambda model: mkge_jax.score_all(model.params, [0], [0], side=None),
        lambda model: model.with_params(dataclasses.replace(model.params, views={"fused": np.zeros((3, 16))})),
        lambda model: model.with_params(jax.tree.map(lambda x: x * np.nan, model.params)),
        lambda model: model.ids([(0, 0, 1)]),
        lambda model: mkge_jax.predict("runs/wn", "item0", "is_a"),
        lambda model: mkge_jax.predict(model, 3, "is_a"),
        lambda model: mkge_jax.predict(model, "item0", "is_a", top_k=2.5),
        lambda model: mkge_jax.predict(model, "item0", "is_a", topk=2),
        lambda model: mkge_jax.predict(model, "item0", "is_a", candidates="lamp"),
        lambda model: mkge_jax.predict_many(model, ("item0", "is_a", None)),
        lambda model: mkge_jax.add_entities(model, {"new": "a lamp"}),
        lambda model: mkge_jax.text_inputs(model, "a lamp"),
        lambda model: mkge_jax.evaluate(model, "train"),
        lambda model: mkge_jax.configure("wordnet"),
        lambda model: mkge_jax.configure(model.graph, text_encoder=3),
        lambda model: mkge_jax.configure(model.graph, interaction=len),
        lambda model: mkge_jax.configure(model.graph, modalities=["structure", len]),
        lambda model: mkge_jax.train(model.graph, model.config),
        lambda model: mkge_jax.load(None),
        lambda model: mkge_jax.save(model.params, "nowhere"),
    ],
)
def test_a_wrong_argument_is_a_user_error(model, call):
    with pytest.raises(mkge_jax.UserError):
        call(model)


def test_a_config_is_its_preset():
    assert mkge_jax.Config(preset="paper").interaction == "transe"
    assert mkge_jax.Config(preset="paper", interaction="transh").dim == 50
