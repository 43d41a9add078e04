"""What a user gave a model outlives a removal, a retrain, `--init_from`, a repeated `train` and another's `save`."""

import dataclasses
import json
import shutil

import helpers
import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import labelled
from test_data_formats import numbers
from test_misreading import false_rows

import mkge_jax
from mkge_jax import Entity, UserError, presets
from mkge_jax.graph.graph import SPLITS
from mkge_jax.model import storage
from mkge_jax.progress import log
from mkge_jax.serving import graph_export, thumbnails
from mkge_jax.training import stages

WITHDRAWN = ("item0", "has_colour", "red")
FRESH = ("fresh", "is_a", "drum")


@pytest.fixture(scope="module")
def delivery(tmp_path_factory):
    folder = tmp_path_factory.mktemp("delivery")
    (folder / "triples.csv").write_text("Fresh,is_a,Drum\n")
    (folder / "entities.csv").write_text("id,name,description\nfresh,Fresh,sturdy pink drum\nitem2,,green lamp\n")
    (folder / "withdrawn-march.csv").write_text("Model 0,has colour,Red\n")
    (folder / "removed.csv").write_text("id\nModel 1\n")
    (folder / "attributes.csv").write_text("".join(f"item{i},size,{i // 6 + 0.125}\n" for i in range(2, 48)))
    np.savez(folder / "image_features.npz", fresh=np.eye(8)[4])
    return folder


@pytest.fixture(scope="module")
def updated_run(shop_run, delivery, tmp_path_factory):
    run = shutil.copytree(shop_run, tmp_path_factory.mktemp("updated") / "run")
    mkge_jax.save(mkge_jax.update(mkge_jax.load(run), delivery), run)
    return run


@pytest.fixture
def run(updated_run, tmp_path):
    return shutil.copytree(updated_run, tmp_path / "run")


def contents(graph):
    return (
        [labelled(graph, split) for split in SPLITS],
        {split: false_rows(graph, split) for split in graph.false_triples},
        dict(zip(graph.entities, graph.texts, strict=True)),
        numbers(graph),
        graph.held_out,
    )


def assert_has_the_updates(workdir, updated_run):
    model, updated = mkge_jax.load(workdir), mkge_jax.load(updated_run)
    assert contents(model.graph) == contents(updated.graph)
    np.testing.assert_array_equal(model.inputs["image"].values[model.entities.index("fresh")], np.eye(8)[4])
    return model


def test_an_update_by_names_withdraws_and_removes(mkge, shop_run, delivery, tmp_path):
    run, before = shutil.copytree(shop_run, tmp_path / "run"), mkge_jax.load(shop_run)
    pictures = {label: Entity(images=(helpers.write_picture(tmp_path / "p.png"),)) for label in ("item1", "item2")}
    thumbnails.keep(run, mkge_jax.load_graph(before.graph, entities=pictures))
    printed = mkge("update", f"--workdir={run}", f"--data={delivery}")
    assert "Added 1 triples, 1 entities and 0 relations, and withdrew 1 triples. Removed 1 entities" in printed.out
    assert "The numbers size are stored, but" in printed.err and "A retrain is due" in printed.err
    model = mkge_jax.load(run)
    assert model.entities == [label for label in before.entities if label != "item1"] + ["fresh"]
    assert labelled(model.graph) == {row for row in labelled(before.graph) if "item1" not in row} - {WITHDRAWN} | {
        FRESH
    }
    assert list(thumbnails.read(run)) == [thumbnails.key("item2")]
    still = [[own.entities.index(f"item{i}") for i in range(3, 48)] for own in (before, model)]
    np.testing.assert_array_equal(model.main_table[still[1]], before.main_table[still[0]])
    assert "item1" not in [a.head for a in mkge_jax.predict(model, None, "is_a", "chair", top_k=99, include_known=True)]
    assert "Nothing is new" in mkge("update", f"--workdir={run}", f"--data={delivery}").out


def test_a_retrain_is_due_after_many_facts_and_not_after_few(shop_run, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    model = mkge_jax.update(mkge_jax.load(shop_run), removed=["item1"])
    assert "retrain" not in caplog.text
    mkge_jax.update(model, removed=["item2", "item3", "item4"])
    assert "A retrain is due: 12 facts have changed" in caplog.text
    with pytest.raises(UserError, match="without a training triple"):
        mkge_jax.update(model, removed=[label for label in model.entities if label.startswith("item")])


@pytest.mark.slow
def test_a_retrain_has_every_update_and_a_repeated_train_keeps_it(mkge, shop, run, updated_run):
    assert "MRR" in mkge("update", f"--workdir={run}", "--retrain").out
    model = assert_has_the_updates(run, updated_run)
    assert list(model.numbers) == ["size"] and not model.journal.waiting and not (run / "retraining").exists()
    assert json.loads((run / "metrics.json").read_text())["triples"] == len(model.graph.test)
    assert mkge_jax.predict(model, "drum", "includes")[0].tail == "fresh"
    train = (f"--data={shop}", f"--workdir={run}", *helpers.QUICK)
    mkge(*train)
    np.testing.assert_array_equal(assert_has_the_updates(run, updated_run).main_table, model.main_table)
    mkge(*train, "--epochs=16")
    assert assert_has_the_updates(run, updated_run).config.epochs == 16


def test_a_retrain_in_python_is_the_full_run_on_the_present_graph(updated_run):
    model = mkge_jax.update(mkge_jax.load(updated_run), retrain=True)
    features = {label: own for label, own, has in zip(model.entities, *model.inputs["image"], strict=True) if has}
    fresh = mkge_jax.train(model.config, mkge_jax.load_graph(model.graph, image_features=features), split=None).model
    np.testing.assert_array_equal(model.main_table, fresh.main_table)


def test_a_retrain_has_the_defaults_of_the_new_size_and_the_settings_that_were_given():
    small, large = (mkge_jax.load_graph(helpers.catalogue(items)[0]) for items in (100, 2000))
    config = presets.for_retraining(mkge_jax.configure(small, epochs=7), len(small.train), large, [])
    assert config == mkge_jax.configure(large, epochs=7) != mkge_jax.configure(small, epochs=7)


def test_the_exported_graph_is_the_present_one(mkge, run):
    mkge("export", f"--workdir={run}", "--formats=graph")
    model, graph = mkge_jax.load(run), mkge_jax.load_graph(run / "export/graph")
    assert contents(graph) == contents(model.graph) and not any("Not read" in note for note in graph.origin.notes)
    order = [graph.entities.index(label) for label in model.entities]
    np.testing.assert_array_equal(graph.features["image"].inputs.values[order], model.inputs["image"].values)


def test_an_export_keeps_odd_labels_and_empty_splits_and_nothing_of_an_earlier_one(run):
    model, odd = mkge_jax.load(run), ["007", "a\tb", '"q", r', "1.50", "head", "NA", "x\ny"]
    mkge_jax.export(model, run, ["graph"])
    rows = [(head, relation, tail) for head in odd for tail in odd[:2] for relation in ("r 1", "2")]
    graph = mkge_jax.load_graph(rows, entities={"007": Entity("=1+1", "two\nlines", kind="spy")}, holdout=0)
    bare = dataclasses.replace(model, graph=graph, encoders=dataclasses.replace(model.encoders, modalities=()))
    graph_export.write(bare, run / "graph")
    read = mkge_jax.load_graph(run / "graph")
    assert contents(read) == contents(graph) and read.kinds[read.entities.index("007")] == "spy" and not read.features


@pytest.mark.parametrize("data", ["original", "grown"])
def test_a_run_from_an_updated_model_has_its_updates_and_its_split(mkge, shop, run, updated_run, tmp_path, data):
    if data == "grown":
        mkge("export", f"--workdir={run}", "--formats=graph")
        shop = run / "export/graph"
        for split in SPLITS:
            (shop / f"{split}.parquet").unlink()
        (shop / "triples.tsv").write_text(
            "".join("\t".join(r) + "\n" for r in sorted(labelled(mkge_jax.load(run).graph)))
        )
    flags = (f"--data={shop}", *helpers.QUICK, "--modalities=structure,text,image", "--evidence=0", "--eval_every=0")
    for earlier, workdir in ((run, tmp_path / "second"), (tmp_path / "second", tmp_path / "third")):
        mkge(*flags, f"--workdir={workdir}", f"--init_from={earlier}")
        assert_has_the_updates(workdir, updated_run)


def test_a_repeated_train_keeps_the_updates_and_takes_new_false_triples(mkge, shop, run, updated_run, tmp_path):
    data = shutil.copytree(shop, tmp_path / "data")
    (data / "train_negatives.tsv").write_text("item5\thas_colour\tblue\nitem1\thas_colour\tblue\n")
    mkge(f"--data={data}", f"--workdir={run}", *helpers.QUICK)
    found, expected = (contents(mkge_jax.load(own).graph) for own in (run, updated_run))
    expected[1]["train"].add(("item5", "has_colour", "blue"))
    assert found == expected


def test_a_repeated_train_keeps_tuned_vectors_and_a_retrain_sets_them_aside(mkge, shop, run):
    model = mkge_jax.load(run)
    tuned = model.with_params(jax.tree.map(lambda x: 1.5 * x, model.params))
    mkge_jax.save(tuned, run)
    train = (f"--data={shop}", f"--workdir={run}", *helpers.QUICK)
    mkge(*train)
    assert "would replace" in mkge(*train, "--epochs=16", status=1).err
    with pytest.raises(UserError, match="has tuned vectors that this one lacks"):
        mkge_jax.save(model, run)
    np.testing.assert_array_equal(mkge_jax.load(run).main_table, tuned.main_table)
    mkge("update", f"--workdir={run}", "--retrain")
    np.testing.assert_array_equal(mkge_jax.load(run / "tuned-1").main_table, tuned.main_table)


def test_save_does_not_erase_an_update_made_since_the_model_was_loaded(run, tmp_path):
    stale = mkge_jax.load(run)
    newer = mkge_jax.add_entities(stale, {"first": Entity("First", "red lamp")})
    for _ in range(2):
        mkge_jax.save(newer, run)
    for model in (stale, mkge_jax.add_entities(stale, {"second": Entity("Second", "red lamp")})):
        with pytest.raises(UserError, match="has an update that this one lacks"):
            mkge_jax.save(model, run / ".." / "run")
    assert mkge_jax.load(run).entities[-1] == "first"
    mkge_jax.save(stale, tmp_path / "elsewhere")
    mkge_jax.save(stale, run, overwrite=True)
    assert mkge_jax.load(run).entities[-1] == "fresh"


def test_a_file_without_a_record_of_its_updates_keeps_them_too(shop, run):
    arrays = safetensors.numpy.load_file(run / storage.MODEL_FILE)
    manifest = {k: v for k, v in json.loads(arrays["manifest"].tobytes()).items() if k != "journal"}
    arrays = {name: array for name, array in arrays.items() if not name.startswith("journal/")}
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    safetensors.numpy.save_file(arrays, run / storage.MODEL_FILE)
    model = mkge_jax.load(run)
    assert contents(model.journal.replayed(model.graph, mkge_jax.load_graph(shop))) == contents(model.graph)
    mkge_jax.save(model, run)


@pytest.mark.parametrize("described", [Entity(numbers={"stock": 1}), None])
def test_inputs_that_training_cannot_use_do_not_shorten_it(described):
    rows, entities = helpers.catalogue(1000)
    entities = dict.fromkeys(entities, described) if described else entities | {"unlinked": Entity("A name")}
    bare, graph = mkge_jax.load_graph(rows), mkge_jax.load_graph(rows, entities=entities)
    assert len(graph.modalities) == 2 and mkge_jax.configure(graph).epochs == mkge_jax.configure(bare).epochs == 60


def test_running_out_of_memory_in_the_second_stage_leaves_a_model(mkge, shop, shop_run, tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    train = (f"--data={shop}", f"--workdir={tmp_path}", *helpers.QUICK)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "completed", exhausted)
        assert "has a model that answers" in mkge(*train, status=1).err
    assert mkge_jax.predict(mkge_jax.load(tmp_path), "item0", "is_a", include_known=True)[0].tail == "chair"
    mkge(*train)
    assert (tmp_path / storage.MODEL_FILE).read_bytes() == (shop_run / storage.MODEL_FILE).read_bytes()
