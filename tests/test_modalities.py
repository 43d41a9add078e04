"""Dropout, numbers, search, and the user's own modality, interaction and encoder."""

import dataclasses

import helpers
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mkge_jax
from mkge_jax import Entity, UserError
from mkge_jax.embedding import fusion, products
from mkge_jax.modalities.numeric import Numeric
from mkge_jax.modalities.projection import dropout_mask
from mkge_jax.modalities.protocol import Context
from mkge_jax.training import noise, step

KEYS = noise.by_entity(noise.key(0), jnp.arange(20_000))
DRAWS = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(KEYS).T


def test_feature_dropout_has_its_rate_and_keeps_the_mean():
    mask = np.asarray(dropout_mask(KEYS[:2000], 30, 0.25))
    assert np.mean(mask == 0) == pytest.approx(0.25, abs=0.01) and mask.mean() == pytest.approx(1, abs=0.01)
    assert np.abs(np.corrcoef(mask.T) - np.eye(30)).max() < 0.1


@pytest.mark.parametrize("content", [("text", "image"), ("text", "image", "numeric")])
def test_views_are_left_out_at_their_rates_and_an_entity_keeps_one(content):
    everyone = jnp.ones(len(KEYS), bool)
    kept = fusion.drop_views(dict.fromkeys(("structure", *content), everyone), DRAWS, 0.3, 0.2)
    assert [1 - float(kept[name].mean()) for name in kept] == pytest.approx([0.3, *[0.2] * len(content)], abs=0.01)
    assert sum(kept[name].astype(int) for name in content).min() == len(content) - 1
    lone = fusion.drop_views({"structure": everyone, "text": everyone, "image": ~everyone}, DRAWS, 0.3, 0.5)
    assert lone["text"].all()
    assert fusion.drop_views({"structure": everyone, "text": ~everyone}, DRAWS, 0.9, 0.5)["structure"].all()


@pytest.mark.parametrize("dropout", ["structure_dropout", "view_dropout", "feature_dropout"])
def test_each_dropout_reaches_the_step_and_an_entity_looks_the_same_throughout_it(dropout):
    graph, features = helpers.random_graph()
    none = {"structure_dropout": 0, "view_dropout": 0, "feature_dropout": 0}
    ids, fused = np.tile(np.arange(30), 2), []
    for settings in (none, none | {dropout: 0.5}):
        problem = helpers.fitting(
            mkge_jax.Config(text_encoder="cnn", dim=4, hidden=0, **settings), graph, features
        ).problem
        program = dataclasses.replace(step.Program.of(problem, 1), modalities=problem.modalities)
        params = jax.tree.map(
            lambda x: np.random.default_rng(0).normal(size=x.shape).astype(np.float32), problem.shapes
        )
        inputs = {
            name: step.Fetched(ids, jnp.asarray(values[ids]), None, present[ids])
            for name, (values, present) in problem.data.inputs.items()
        }
        for modality in program.modalities:
            params |= {
                name: params[name][np.asarray(rows)]
                for name, rows in modality.rows(inputs[modality.name].values).items()
            }
        fused.append(np.asarray(jax.jit(program.encode)(params, ids, inputs, KEYS[0], DRAWS[:, ids])[0]["fused"]))
    np.testing.assert_array_equal(fused[1][:30], fused[1][30:])
    assert 5 < np.any(fused[0] != fused[1], axis=1)[:30].sum() < 25


def test_answers_and_negatives_are_scored_alike_in_bfloat16():
    left, right = np.random.default_rng(0).normal(size=(2, 96, 64)).astype(np.float32)
    crossed = jax.jit(lambda a, b: products.matmul(a, b, True, True))(left, right)
    np.testing.assert_allclose(
        jax.jit(lambda a, b: products.paired(a, b, True))(left, right), np.diag(crossed), atol=1e-4
    )
    assert np.abs(crossed - left @ right.T).max() > 1e-2


@pytest.mark.parametrize(("in_bfloat16", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_the_products_of_training_have_the_gradient_of_a_product(in_bfloat16, tolerance):
    left, right = np.random.default_rng(0).normal(size=(2, 96, 40)).astype(np.float32)
    for transposed, other in ((True, right), (False, right.T.copy())):

        def loss(a, b, t=transposed):
            return jnp.sin(products.matmul(a, b, in_bfloat16, t) / 8).sum()

        quick = jax.jit(jax.grad(loss, (0, 1)))(left, other)
        exact = jax.grad(lambda a, b, t=transposed: jnp.sin(a @ (b.T if t else b) / 8).sum(), (0, 1))(left, other)
        for ours, theirs in zip(quick, exact, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance)


def dated(people=400):
    """A person's year of birth tells the era and is near the spouse's. The postcode and the serial tell nothing."""
    rng = np.random.default_rng(0)
    born = np.sort(rng.uniform(1500, 2000, people))
    order = rng.permutation(people)
    rows = [(f"p{order[i]}", "era", f"era{int(born[i] - 1500) // 100}") for i in range(people)]
    rows += [
        (f"p{order[i]}", "knows", f"p{order[j]}") for i in range(people - 8) for j in i + 1 + rng.permutation(8)[:2]
    ]
    entities = {
        f"p{order[i]}": Entity(numbers={"born": born[i], "postcode": rng.integers(10**5), "serial": 1e12 + order[i]})
        for i in range(people)
        if i % 10
    }
    return rows, entities


def test_ids_and_postcodes_are_left_out_and_any_scale_gives_the_same_inputs():
    rows, entities = dated()
    graph = mkge_jax.load_graph(rows, entities=entities)
    modality = Numeric.for_graph(8, graph)
    assert modality.attributes == ["born"]
    scaled = dataclasses.replace(
        graph, attributes=dataclasses.replace(graph.attributes, value=graph.attributes.value * 1e9)
    )
    first, second = (Numeric.for_graph(8, own).prepare(own, Context(None)) for own in (graph, scaled))
    np.testing.assert_allclose(first.values[:, 0], second.values[:, 0], atol=1e-6)
    assert first.present.sum() == 360


@pytest.mark.slow
def test_numbers_raise_accuracy_and_place_a_new_entity(mkge, tmp_path):
    rows, entities = dated()
    graph = mkge_jax.load_graph(rows, entities=entities)
    with_numbers, without = helpers.trained(graph), helpers.trained(graph, modalities="structure")
    assert helpers.mrr(with_numbers) > helpers.mrr(without) + 0.03
    mkge_jax.save(with_numbers.model, tmp_path)
    ask = ("predict", f"--workdir={tmp_path}", "--relation=era", "--format=json")
    assert mkge(*ask, "--number=born=1750-06-01")[0]["tail"] == "era2"
    assert "no attribute died" in mkge(*ask, "--number=died=1750", status=1).err


def letters(texts):
    return np.array([[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts], np.float32)


def colours(images):
    return np.array([np.asarray(image).mean((0, 1)) for image in images])


@pytest.fixture(scope="module")
def own_encoders(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for item in range(48):
        helpers.write_picture(folder / f"images/item{item}.png", helpers.COLOURS[item % 6])
    graph = mkge_jax.load_graph(shop / "triples.tsv", entities=shop / "entities.tsv", images=folder / "images")
    config = mkge_jax.configure(
        graph, text_encoder=letters, image_encoder=colours, dim=16, hidden=16, encoder_learning_rate=0.02
    )
    mkge_jax.train(config, graph, folder / "run")
    return folder


def test_a_function_as_encoder_places_new_entities_and_is_asked_for_again(own_encoders, tmp_path):
    assert b"<function" not in (own_encoders / "run/model.safetensors").read_bytes()
    with pytest.raises(UserError, match="text_encoder"):
        mkge_jax.predict(mkge_jax.load(own_encoders / "run"), relation="is_a", text="sturdy green kettle")
    with pytest.raises(UserError, match="letters"):
        mkge_jax.load(own_encoders / "run", text_encoder=colours)
    model = mkge_jax.load(own_encoders / "run", text_encoder=letters, image_encoder=colours)
    assert mkge_jax.predict(model, relation="is_a", text="Model 99: sturdy green kettle")[0].tail == "kettle"
    picture = helpers.write_picture(tmp_path / "new.png", "blue", (9, 9))
    assert mkge_jax.predict(model, relation="has_colour", images=[picture])[0].tail == "blue"


def test_search_by_name_by_text_and_by_picture(own_encoders, tmp_path, mkge, shop_run):
    model = mkge_jax.load(own_encoders / "run", text_encoder=letters, image_encoder=colours)
    assert mkge_jax.search(model, "Model 7")[0] == mkge_jax.Match("item7", "Model 7", 1.0, "name")
    assert mkge_jax.search(model, "model sturdy green kettle", top_k=1)[0].entity == "item13"
    found = mkge_jax.search(model, images=[helpers.write_picture(tmp_path / "new.png", "blue", (9, 9))], top_k=8)
    assert {int(match.entity[4:]) % 6 for match in found} == {2} and {match.by for match in found} == {"image"}
    # A Text-CNN compares trained vectors. After so short a run, only the whole text is sure to come first.
    whole, part = (
        mkge("search", f"--workdir={shop_run}", f"--text={text}", "--top_k=6", "--format=json")
        for text in ("model 13, sturdy green kettle!", "sturdy green kettle")
    )
    assert (whole[0]["entity"], whole[0]["by"], whole[0]["score"]) == ("item13", "text", pytest.approx(1))
    assert "item13" in [match["entity"] for match in part]
    assert "Give a text or a picture" in mkge("search", f"--workdir={shop_run}", status=1).err
