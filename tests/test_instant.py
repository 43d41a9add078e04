"""`--preset=instant`, and the pre-trained ranker behind it."""

import shutil

import helpers
import numpy as np
import pytest

import mkge_jax
from mkge_jax import UserError
from mkge_jax.reranking import features, shipped


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = helpers.write_shop(tmp_path_factory.mktemp("shop"))
    rows = (folder / "triples.tsv").read_text().splitlines(keepends=True)
    (folder / "triples.tsv").write_text("".join(row for row in rows if not row.startswith("item7\thas_colour")))
    graph = mkge_jax.load_graph(folder)
    config = mkge_jax.configure(graph, preset="instant", text_encoder=words)
    mkge_jax.train(config, graph, folder / "run")
    return folder / "run"


def words(texts):
    return np.array([[word in text.split() for word in helpers.COLOURS + helpers.KINDS] for text in texts], "f4") + 0.01


@pytest.fixture(scope="module")
def model(workdir):
    return mkge_jax.load(workdir, text_encoder=words)


def test_the_shipped_ranker_is_small_and_has_no_weight_for_any_relation(model):
    names, weights = shipped.read("ranker")
    assert sum(path.stat().st_size for path in shipped.FOLDER.iterdir()) < 300_000
    assert weights["by_role"].size == 0
    assert set(features.declared(model.train_only_index)) <= set(names)


def test_a_feature_that_an_index_lacks_is_read_as_absent():
    whole = mkge_jax.reranking.stage.Reranker(*shipped.read("ranker"))
    part = whole.reading([whole.features[3], "a user's own"])
    np.testing.assert_array_equal(part.networks["first"][0], [whole.networks["first"][0, 3], np.zeros(64)])


def test_it_answers_with_confidence_and_reasons_and_has_no_vectors(model, workdir):
    best = mkge_jax.predict(model, "item7", "has_colour", explain=True)[0]
    assert best.tail == "green" and best.confidence > 0.5 and best.reasons
    assert mkge_jax.predict(model, "item7", None, "green")[0].relation == "has_colour"
    assert not model.own_views and not (workdir / "checkpoints").exists() and (workdir / "report.html").exists()
    assert mkge_jax.evaluate(model)["link_prediction"]["default"]["filtered"]["mrr"] > 0.8


def test_it_places_new_entities_and_finds_similar_ones(model):
    assert mkge_jax.predict(model, relation="has_colour", text="sturdy pink drum")[0].tail == "pink"
    assert mkge_jax.predict(model, relation="is_a", links=[("lamp", "includes", None)])[0].tail == "lamp"
    assert mkge_jax.search(model, "blue lamp")[0].entity in ("item8", "=twin 2")
    assert all(label.startswith("item") for label, _ in mkge_jax.neighbours(model, "item0", top_k=3))
    larger = mkge_jax.add_entities(model, {"new": mkge_jax.Entity("Model 99", "sturdy red lamp")})
    assert mkge_jax.predict(larger, "new", "has_colour")[0].tail == "red"
    with pytest.raises(UserError, match="Nothing places"):
        mkge_jax.add_entities(model, {"new": mkge_jax.Entity()})


def test_an_update_brings_entities_and_relations_and_is_kept(model, tmp_path):
    rows = [(f"item{number}", "sold_in", f"shop{number // 6}") for number in range(47)]
    mkge_jax.save(mkge_jax.update(model, rows), tmp_path)
    updated = mkge_jax.load(tmp_path, text_encoder=words)
    for own in (updated, mkge_jax.update(updated, retrain=True), mkge_jax.update(updated, removed=["item3"])):
        assert mkge_jax.predict(own, "item47", "sold_in")[0].tail == "shop7"


def test_what_needs_vectors_says_so(mkge, shop, model, tmp_path):
    run = [f"--data={shop}", f"--workdir={tmp_path}/run", "--preset=instant", "--modalities=structure"]
    mkge(*run)
    assert "needs vectors" in mkge("export", run[1], status=1).err
    mkge("export", run[1], "--formats=graph")
    assert helpers.labelled(mkge_jax.load_graph(tmp_path / "run/export/graph")) == helpers.labelled(
        mkge_jax.load_graph(shop)
    )
    shutil.rmtree(tmp_path / "run")
    assert "instant" in mkge("tune", *run, status=1).err
    assert "trains no vectors" in mkge(*run, "--interaction=transe", status=1).err
    with pytest.raises(UserError, match="needs vectors"):
        model.with_params(model.params)


def test_a_graph_of_three_facts_gets_answers():
    graph = mkge_jax.load_graph([("a", "knows", "b"), ("b", "knows", "a"), ("b", "knows", "c")])
    model = mkge_jax.train(mkge_jax.configure(graph, preset="instant"), graph).model
    best = mkge_jax.predict(model, "c", "knows")[0]
    assert best.tail == "b" and 0 < best.confidence < 1
