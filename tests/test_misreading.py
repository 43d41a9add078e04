"""Files that invite a wrong reading. Each is read rightly, or refused, or the choice is reported."""

import gzip

import helpers
import pytest
from helpers import labelled
from test_reading import FACTS, TSV, read, write

from mkge_jax import UserError, load_graph
from mkge_jax.io import word_vectors


def folder(tmp_path, **files):
    return load_graph(write(tmp_path, **{"train__tsv": TSV} | files), holdout=0)


@pytest.mark.parametrize("header", ["", "head\trelation\ttail\n"])
def test_a_label_with_a_tab_is_not_cut(tmp_path, header):
    with pytest.raises(UserError, match=f"line {6 + bool(header)}: 4 cells"):
        read(tmp_path, "a.tsv", header + TSV + "dog\tis_a\tgood\tboy\n")


def test_a_column_that_the_header_names_may_be_mostly_empty(tmp_path):
    graph = read(tmp_path, "a.tsv", "head\trelation\ttail\tnote\n" + TSV + "dog\tis_a\tpet\tusually\n")
    assert labelled(graph) == {*FACTS, ("dog", "is_a", "pet")}


def test_a_tail_with_few_values_is_not_taken_for_the_relation(tmp_path):
    rows = "".join(f"item{i}\tfeature{i % 12}\t{'yes' if i % 5 else 'no'}\n" for i in range(100))
    with pytest.raises(UserError, match="--columns"):
        read(tmp_path, "a.tsv", rows)


def test_a_small_split_in_another_column_order_is_refused(tmp_path):
    with pytest.raises(UserError, match="test split .* columns in order"):
        folder(tmp_path, test__tsv="mouse\tanimal\tis_a\n")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (",product_id,name,description\n0,dog,Dog,barks\n", "id from 'product_id'"),
        ("Unnamed: 0,product,description,shop_id\n0,dog,barks,7\n", "not used: Unnamed: 0, shop_id"),
        ("name,description,productId\nDog,barks,dog\n", "id from 'productId'"),
        (",name,description,price\ndog,Dog,barks,3\n", "numbers from price"),
        ("product,description\ndog,barks\n", "id from 'product'"),
    ],
)
def test_the_id_column_under_another_name(tmp_path, content, note):
    graph = folder(tmp_path, entities__csv=content)
    assert len(graph.entities) == 5 and graph.descriptions[graph.entities.index("dog")] == "barks"
    assert note in " ".join(graph.origin.notes)


@pytest.mark.parametrize(
    ("name", "header", "pattern"),
    [
        ("entity2id.txt", "", "{n}\t{label}\n"),
        ("entity2id.txt", "entity\tid\n", "{label}\t{n}\n"),
        ("entity2id.csv", "entity,id\n", "{label},{n}\n"),
        ("entity2id.csv", "", "{n},{label}\n"),
    ],
)
def test_forms_of_the_entity_list(tmp_path, name, header, pattern):
    labels = ["thing", "mouse", "dog", "cat", "animal", "sea lion"]
    content = header + "".join(pattern.format(n=n, label=label) for n, label in enumerate(labels))
    assert folder(tmp_path, **{name: content}).entities == labels


def test_a_prefixed_split_beside_a_plain_train(tmp_path):
    graph = folder(tmp_path, **{"zoo-test.tsv": "mouse\tis_a\tanimal\n"})
    assert labelled(graph, "test") == {("mouse", "is_a", "animal")}


def test_everything_unread_is_named(tmp_path):
    helpers.write_picture(tmp_path / "photos/dog.png")
    helpers.write_picture(tmp_path / "used/cat.png")
    graph = folder(tmp_path, entities__xlsx="", README__md="", entities__tsv="id\timage\ncat\tused/cat.png\n")
    assert "Not read: entities.xlsx, photos." in graph.origin.notes


def test_triples_in_both_valid_and_test_are_reported(tmp_path):
    graph = folder(tmp_path, valid__tsv="mouse\tis_a\tanimal\n", test__tsv="mouse\tis_a\tanimal\n")
    assert any(note.startswith("1 triples are in both valid and test") for note in graph.origin.notes)


def test_an_empty_literal(tmp_path):
    assert labelled(read(tmp_path, "a.nt", '<a> <says> "" .\n')) == {("a", "says", '""')}


def test_a_negative_split_seed(tmp_path):
    with pytest.raises(UserError, match="--split_seed=-1"):
        read(tmp_path, "a.tsv", TSV, split_seed=-1)


def test_truncated_binary_word_vectors(tmp_path):
    path = tmp_path / "vectors.bin.gz"
    path.write_bytes(gzip.compress(b"2 300\ndog " + bytes(range(200)) * 12)[:-40])
    with pytest.raises(UserError, match="not a complete gzip"):
        word_vectors.read(path, {"dog"})
