import subprocess
import sys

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
