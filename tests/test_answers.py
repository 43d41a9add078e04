"""`predict`, new entities and `export`."""

import csv
import dataclasses
import io
import shutil

import helpers
import numpy as np
import pyarrow.parquet as pq
import pytest

import mkge_jax
from mkge_jax import Entity, files


@pytest.fixture(scope="module")
def model(shop_run):
    return mkge_jax.load(shop_run)


@pytest.fixture
def ask(mkge, shop_run):
    return lambda *flags, **options: mkge("predict", f"--workdir={shop_run}", "--format=json", *flags, **options)


def triples(answers):
    return [(a["head"], a["relation"], a["tail"]) for a in answers]


@pytest.mark.parametrize(
    ("flags", "side", "count"),
    [
        (("--head=item3", "--relation=is_a"), "tail", 63),
        (("--tail=red", "--relation=has colour"), "head", 63),
        (("--head=model 3", "--tail=CHAIR"), None, 3),
    ],
)
def test_answers_are_in_order_with_known_facts_marked_or_left_out(ask, model, shop, flags, side, count, tmp_path):
    """Every entity is listed as a candidate, so that none is ruled out."""
    (tmp_path / "all.tsv").write_text("\n".join(["id", *model.entities]))
    flags = (*flags, f"--candidates={tmp_path}/all.tsv") if side else flags
    everything, facts = ask(*flags, "--top_k=1000", "--include_known"), helpers.labelled(mkge_jax.load_graph(shop))
    scores = [answer["score"] for answer in everything]
    assert len(everything) == count and scores == sorted(scores, reverse=True)
    assert [a["known"] for a in everything] == [t in facts for t in triples(everything)] and everything[0]["known"]
    assert ask(*flags) == [answer for answer in everything if not answer["known"]][:10]


def test_a_whole_triple_gets_its_score(ask, model):
    (answer,) = ask("--head=item0", "--relation=is_a", "--tail=chair")
    assert answer["known"] and answer["head_name"] == "Model 0"
    params = dataclasses.replace(model.params, evidence=model.all_facts_index.evidence)
    assert answer["score"] == pytest.approx(float(mkge_jax.score_fn(params, model.ids(("item0", "is_a", "chair")))))
    assert answer["confidence"] == 1


def test_unknown_and_ambiguous_names_get_matches(ask):
    assert "Close matches:\n  kettle" in ask("--head=ketle", "--relation=includes", status=1).err
    assert "twin1" in ask("--head=twin", "--relation=is_a", status=1).err
    assert "has_colour" in ask("--head=item0", "--relation=has_color", status=1).err
    assert "at least two" in ask("--head=item0", status=1).err


def test_a_file_of_queries(ask, tmp_path):
    path = tmp_path / "queries.tsv"
    path.write_text("head\trelation\ttail\nitem3\tis_a\n?\thas_colour\tred\nitem0\tis_a\tchair\nitem9\tis_a\t?\n")
    answers = ask(f"--queries={path}", "--top_k=2", "--include_known")
    assert [answer["query"] for answer in answers] == [1, 2, 2, 3, 4]
    assert triples(answers[4:]) == triples(ask("--head=item9", "--relation=is_a", "--include_known"))
    path.write_text("item3\tis_a\nnobody\tis_a\n")
    assert "queries.tsv, line 2" in ask(f"--queries={path}", status=1).err


def test_neighbours_share_a_kind_or_a_colour(ask):
    near = [int(record["entity"].removeprefix("item")) for record in ask("--neighbours=item8", "--top_k=3")]
    assert len(near) == 3 and 8 not in near and all(n // 6 == 1 or n % 6 == 2 for n in near)


def test_missing_facts_find_the_entity_that_only_has_text(ask):
    answers = ask("--relation=is_a", "--top_k=4")
    assert ("twin1", "is_a", "lamp") in triples(answers) and not any(answer["known"] for answer in answers)


def test_a_new_entity_as_head_as_tail_and_with_no_relation(ask):
    new = "--text=sturdy green kettle"
    assert ask(new, "--relation=is_a")[0]["tail"] == "kettle"
    assert ask(new, "--relation=includes", "--head=?")[0]["head"] == "kettle"
    assert ask(new, "--tail=green")[0]["relation"] == "has_colour"
    assert {"green", "kettle"} <= {answer["tail"] for answer in ask(new, "--top_k=4")}
    assert "Nothing places" in ask("--text=zzz", "--relation=is_a", status=1).err
    assert "ready-made" in ask("--image=a.png", "--relation=is_a", status=1).err


def test_an_added_entity_scores_like_one_listed_in_the_data_and_changes_no_other_score(model):
    larger = mkge_jax.add_entities(model, {"new": Entity("Twin", "blue lamp"), "other": Entity("lamp", "red")})
    every = np.argwhere(np.ones((len(model.entities), 3, len(model.entities))))
    np.testing.assert_allclose(
        mkge_jax.score_fn(larger.params, every), mkge_jax.score_fn(model.params, every), atol=1e-6
    )
    scores = mkge_jax.score_fn(larger.params, larger.ids([(label, "is_a", "lamp") for label in ("new", "=twin 2")]))
    assert scores[0] == pytest.approx(float(scores[1]), abs=1e-4)


def test_added_entities_are_saved_and_survive_more_training(mkge, shop, shop_run, tmp_path):
    workdir = f"--workdir={shutil.copytree(shop_run, tmp_path / 'run')}"
    (tmp_path / "new.csv").write_text("id,description\nfresh,sturdy pink drum\n")
    mkge("add", workdir, f"--new_entities={tmp_path}/new.csv")
    assert "already has fresh" in mkge("add", workdir, f"--new_entities={tmp_path}/new.csv", status=1).err
    mkge(f"--data={shop}", workdir, *helpers.QUICK, "--epochs=16")
    after_training = (tmp_path / "run/metrics.json").read_text()
    mkge("evaluate", workdir)
    assert (tmp_path / "run/metrics.json").read_text() == after_training
    assert mkge("predict", workdir, "--head=drum", "--relation=includes", "--format=json")[0]["tail"] == "fresh"


def test_tsv_is_exact_and_csv_is_safe_for_spreadsheets(mkge, shop_run):
    query = ("predict", f"--workdir={shop_run}", "--head==twin 2", "--relation=is_a", "--top_k=1")
    assert mkge(*query, "--format=tsv").out.splitlines()[1].split("\t")[:3] == ["=twin 2", "is_a", "lamp"]
    assert list(csv.reader(io.StringIO(mkge(*query, "--format=csv").out)))[1][0] == "'=twin 2"
    assert "Twin (=twin 2)" in mkge(*query).out


def test_every_export_holds_the_same_vectors(mkge, model, shop_run, tmp_path):
    from gensim.models import KeyedVectors

    mkge("export", f"--workdir={shop_run}", f"--output={tmp_path}")
    with np.load(tmp_path / "entities.npz") as arrays:
        assert arrays["labels"].tolist() == model.entities
        np.testing.assert_array_equal(arrays["embeddings"], model.main_table)
    table = pq.read_table(tmp_path / "entities.parquet").to_pydict()
    keyed = KeyedVectors.load_word2vec_format(str(tmp_path / "entities.txt"))
    assert table["id"] == model.entities and keyed.index_to_key[-1] == "=twin_2"
    for vectors in (table["embedding"], keyed.vectors, np.loadtxt(tmp_path / "entities.vectors.tsv", np.float32)):
        np.testing.assert_array_equal(vectors, model.main_table)
    assert len((tmp_path / "image.metadata.tsv").read_text().splitlines()) == 1 + 40
    assert pq.read_table(tmp_path / "relations.parquet")["id"].to_pylist() == model.relations


def test_a_carriage_return_in_a_name_starts_no_row(mkge, model, tmp_path):
    mkge_jax.save(mkge_jax.add_entities(model, {"milk": Entity("Milk\r=2+2", "sturdy red lamp")}), tmp_path)
    out = mkge("predict", f"--workdir={tmp_path}", "--head=milk", "--relation=is_a", "--top_k=1", "--format=csv").out
    _, row = csv.reader(io.StringIO(out, newline=""))
    assert "Milk\n=2+2" in row


def test_evaluate_works_in_a_read_only_workdir(mkge, shop_run, tmp_path, monkeypatch):
    """Permissions do not bind the superuser, so the test plays the file system's part."""
    shutil.copy(shop_run / "model.safetensors", tmp_path)
    monkeypatch.setattr(files, "can_write_in", lambda folder: False)
    assert "MRR" in mkge("evaluate", f"--workdir={tmp_path}").out
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
