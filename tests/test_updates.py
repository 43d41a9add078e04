"""`update`, and what it shares with `add`."""

import dataclasses
import shutil

import helpers
import jax
import numpy as np
import pytest

import mkge_jax
from mkge_jax import Entity, UserError, files
from mkge_jax.model import storage

ROWS, ENTITIES = helpers.catalogue(550)
LATE = {f"item{number}" for number in range(500, 550)}
OLD = [row for row in ROWS if row[0] not in LATE]
NEW = [row for row in ROWS if row[0] in LATE and row[1] != "from_country"]
HIDDEN = [row for row in ROWS if row[0] in LATE and row[1] == "from_country"]


@pytest.fixture(scope="module")
def before():
    return helpers.trained(mkge_jax.load_graph(OLD))


@pytest.fixture(scope="module")
def after(before):
    return mkge_jax.update(before.model, NEW)


def first_answers(model, rows):
    lists = mkge_jax.predict_many(model, [(head, relation, None) for head, relation, _ in rows], top_k=1)
    return [(own[0].head, own[0].relation, own[0].tail) for own in lists]


def test_new_entities_are_placed_by_their_links_and_the_old_are_not_forgotten(before, after):
    assert np.mean([a == b for a, b in zip(first_answers(after, HIDDEN), HIDDEN, strict=True)]) > 0.95
    # Tails only: among the heads, the new items are right answers that the test split counts as wrong.
    tails = [
        np.mean([own["tail"]["mrr"] for own in m["per_relation"].values()])
        for m in (before.metrics, mkge_jax.evaluate(after))
    ]
    assert tails[1] > tails[0] - 0.03
    groups = after.ids([row for row in NEW if row[1] == "in_group"])
    by_vectors = np.asarray(mkge_jax.score_all(after.vectors, groups[:, 0], groups[:, 1]))
    assert np.mean(by_vectors.argmax(1) == groups[:, 2]) > 0.9


def test_only_the_neighbours_move(before, after):
    touched = {label for row in NEW for label in row}
    still = [number for number, label in enumerate(before.model.entities) if label not in touched]
    np.testing.assert_array_equal(after.main_table[still], before.model.main_table[still])
    np.testing.assert_array_equal(after.relation_table["vector"], before.model.relation_table["vector"])


def test_a_triple_keeps_its_split_and_the_same_update_twice_changes_nothing(before, after):
    again = mkge_jax.update(after, NEW + sorted(helpers.labelled(after.graph, "test")))
    assert again is after
    for split in ("valid", "test"):
        assert helpers.labelled(after.graph, split) == helpers.labelled(before.model.graph, split)
    assert helpers.labelled(after.graph, "train") == helpers.labelled(before.model.graph, "train") | set(NEW)


def test_a_new_relation_gets_vectors_and_rules(before):
    inverse = [(tail, "makes", head) for head, relation, tail in OLD if relation == "made_in"]
    model = mkge_jax.update(before.model, inverse[20:])
    lists = mkge_jax.predict_many(model, [(None, "makes", item) for _, _, item in inverse[:20]], top_k=1)
    assert [own[0].head for own in lists] == [town for town, _, _ in inverse[:20]]
    assert mkge_jax.evaluate(model)["link_prediction"]["default"]["filtered"]["mrr"] > helpers.mrr(before) - 0.05


def test_an_entity_with_all_its_facts_withdrawn_is_not_suggested_until_it_has_one_again(before):
    def is_suggested(model, **limits):
        answers = [answer for name in ("has_type", "made_in") for answer in mkge_jax.missing_facts(model, name)]
        answers += mkge_jax.predict(model, None, "in_country", "country5", top_k=len(model.entities), **limits)
        return any("item3" in (answer.head, answer.tail) for answer in answers)

    own = [row for row in OLD if row[0] == "item3"]
    model = mkge_jax.update(before.model, {"withdrawn": own})
    assert not is_suggested(model) and is_suggested(model, candidates=["item3"])
    assert not model.own_views["structure"].present[model.entities.index("item3")]
    assert mkge_jax.predict(model, "item3", "has_type")[0].confidence < 0.5
    assert is_suggested(mkge_jax.update(model, own[:1]))


def test_an_update_fits_nothing_to_the_test_triples(before):
    graph, new = before.model.graph, [(f"town{n}", "twin_of", f"town{n + 1}") for n in range(20)]
    other = dataclasses.replace(before.model, graph=dataclasses.replace(graph, test=graph.test[:, ::-1]))
    first, second = (
        jax.tree.leaves(
            (
                own.main_table,
                own.relation_table,
                own.rules,
                own.mined,
                own.reranker and own.reranker.networks,
                own.calibration._replace(completeness=None),  # That serves answers alone, and reads every fact.
            )
        )
        for own in (mkge_jax.update(model, new) for model in (before.model, other))
    )
    np.testing.assert_equal(first, second)


def test_a_new_entity_can_bring_its_links_to_one_question(before):
    links = [(None, "made_in", "town3"), (None, "in_group", "group2")]
    assert mkge_jax.predict(before.model, relation="from_country", links=links)[0].tail == "country3"
    with pytest.raises(UserError, match="left open"):
        mkge_jax.predict(before.model, relation="from_country", links=[("item1", "made_in", "town3")])


def test_a_full_run_from_an_earlier_model_keeps_the_split_and_the_encoders(tmp_path):
    features = {label: np.random.default_rng(0).normal(size=4) + len(label) for label in ENTITIES}
    graph = mkge_jax.load_graph(OLD, text_features=features)
    first = helpers.trained(graph, epochs=1, eval_every=0, evidence=0).model
    mkge_jax.save(first, tmp_path)
    grown = mkge_jax.load_graph(ROWS, text_features=features)
    assert helpers.labelled(grown, "test") != helpers.labelled(graph, "test")
    rates = {"learning_rate": 1e-9, "encoder_learning_rate": 1e-9}
    second = helpers.trained(grown, init_from=tmp_path, epochs=1, eval_every=0, evidence=0, **rates).model
    assert helpers.labelled(second.graph, "test") == helpers.labelled(graph, "test")
    kernels = [model.encoders.params["text"]["matrix"]["kernel"] for model in (first, second)]
    np.testing.assert_allclose(*kernels, atol=1e-6)


@pytest.fixture
def delivery(tmp_path):
    folder = tmp_path / "delivery"
    folder.mkdir()
    (folder / "triples.tsv").write_text("fresh\tis_a\tdrum\nfresh\tsold_with\titem1\n")
    (folder / "entities.tsv").write_text("id\tname\tdescription\nfresh\tFresh\tsturdy pink drum\nitem2\t\tgreen lamp\n")
    (folder / "withdrawn.tsv").write_text("item0\thas_colour\tred\n")
    return folder


@pytest.mark.slow
def test_the_command_adds_and_withdraws_and_a_later_train_keeps_it(mkge, shop, shop_run, delivery, tmp_path):
    run = shutil.copytree(shop_run, tmp_path / "run")
    update = ("update", f"--workdir={run}", f"--data={delivery}")
    assert "Added 2 triples, 1 entities and 1 relations, and withdrew 1" in mkge(*update).out
    saved = (run / storage.MODEL_FILE).read_bytes()
    assert "Nothing is new" in mkge(*update).out and (run / storage.MODEL_FILE).read_bytes() == saved

    def check():
        model = mkge_jax.load(run)
        assert {("fresh", "is_a", "drum"), ("fresh", "sold_with", "item1")} <= helpers.labelled(model.graph, "train")
        assert ("item0", "has_colour", "red") not in helpers.labelled(model.graph)
        assert "red" not in [
            answer.tail for answer in mkge_jax.predict(model, "item0", "has_colour", include_known=True)
        ]
        assert mkge_jax.predict(model, "drum", "includes")[0].tail == "fresh"
        item = model.entities.index("item2")
        assert (model.graph.names[item], model.graph.descriptions[item]) == ("Model 2", "green lamp")
        expected = mkge_jax.encode_text(model.encoders, mkge_jax.text_inputs(model, ["Model 2: green lamp"]))[0]
        np.testing.assert_allclose(model.own_views["text"].values[item], expected, atol=1e-5)

    check()
    (run / storage.MODEL_FILE).write_bytes(b"damaged")
    assert storage.SPARE_FILE in mkge("evaluate", f"--workdir={run}", status=1).err
    (run / storage.MODEL_FILE).unlink()
    mkge(f"--data={shop}", f"--workdir={run}", *helpers.QUICK, "--epochs=16")
    check()


@pytest.mark.parametrize("failing_write", [0, 1])
def test_an_update_that_dies_leaves_the_old_model_or_the_new(
    mkge, shop_run, delivery, tmp_path, monkeypatch, failing_write
):
    run, writes = shutil.copytree(shop_run, tmp_path / "run"), []
    update, fsync = ("update", f"--workdir={run}", f"--data={delivery}"), files.os.fsync

    def dying(descriptor):
        writes.append(descriptor)
        if len(writes) > failing_write:
            raise KeyboardInterrupt
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", dying)
        mkge(*update, status=130)
    assert ("fresh" in mkge_jax.load(run).entities) == bool(failing_write)
    mkge(*update)
    assert (run / storage.SPARE_FILE).read_bytes() == (run / storage.MODEL_FILE).read_bytes()


@pytest.mark.slow
def test_the_papers_model_is_updated_too(shop):
    model = helpers.trained(mkge_jax.load_graph(shop), preset="paper", epochs=60, eval_every=0, dim=16).model
    updated = mkge_jax.update(model, [("fresh", "is_a", "drum")], entities={"fresh": Entity("Fresh", "sturdy pink")})
    assert mkge_jax.predict(updated, "fresh", "is_a", include_known=True)[0].tail == "drum"
    assert np.linalg.norm(updated.tables["structure"], axis=1).max() <= 1 + 1e-5


def test_add_says_which_columns_it_does_not_use(mkge, shop_run, tmp_path):
    (tmp_path / "new.csv").write_text("id,description,supplier\nfresh,sturdy pink drum,Acme\n")
    run = shutil.copytree(shop_run, tmp_path / "run")
    assert "supplier" in mkge("add", f"--workdir={run}", f"--new_entities={tmp_path}/new.csv").err
