"""Spreadsheets, JSON, Parquet, RDF, quoting and data in memory."""

import csv
import datetime
import decimal
import json
import uuid

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import labelled, write_picture
from hypothesis import given
from hypothesis import strategies as st
from test_reading import FACTS, TSV, read, text, write

from mkge_jax import Entity, UserError, load_graph
from mkge_jax.io import tables
from mkge_jax.io.formats.text import MAX_LINE
from mkge_jax.io.sources import load_changes

HEADS, RELATIONS, TAILS = map(list, zip(*FACTS, strict=True))
COLUMNS = {"tail": TAILS, "relation": RELATIONS, "head": HEADS}


def numbers(graph):
    return {graph.entities[entity]: own for entity, own in graph.attributes.by_entity().items()}


def write_sheets(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_spreadsheets(tmp_path):
    rows = [["Animals"], [], ["Head", "Relation", "Tail"], *FACTS, ["dog", "has_tag", 12345678901.0]]
    write_sheets(tmp_path / "train.xlsx", sums=[[1]], facts=rows)
    described = [["id", "mass", "born"], ["dog", 1.234, datetime.date(2021, 1, 1)]]
    write_sheets(tmp_path / "entities.xlsx", pets=described)
    graph = load_graph(tmp_path, holdout=0)
    assert labelled(graph) == {*FACTS, ("dog", "has_tag", "12345678901")}
    assert numbers(graph) == {"dog": {"mass": 1.234, "born": 2021}}
    assert "train.xlsx: the sheet facts was read, and not sums." in graph.origin.notes
    write_sheets(tmp_path / "train.xlsx", facts=[*rows, ["dog", "is_a"]])
    with pytest.raises(UserError, match="train.xlsx, line 10"):
        load_graph(tmp_path)
    with pytest.raises(UserError, match="cannot be read as a spreadsheet"):
        read(tmp_path, "train.xlsx", "text")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.jsonl", text('{{"tail": "{t}", "seen": {{"n": {n}}}, "head": "{h}", "relation": "{r}"}}\n\n')),
        ("g.jsonl", text('["{h}", "{r}", "{t}"]\r\n')),
        ("g.json", text('{{"s": "{h}", "p": "{r}", "o": "{t}"}}\n')),
        ("g.json", json.dumps(FACTS, indent=1)),
        ("g.txt", text("{h} | {r} | {t}\n")),
        ("g.txt", text('"{h}" "{r}" "{t}"\n')),
        ("g.txt", "5\n" + TSV),
        ("g.tsv", text('"{h}"\t"{r}"\t"{t}"\t0.{n}5\n')),
        ("g.nq", text("<{h}> <{r}> <{t}> <graph{n}> .\n")),
        ("g.ttl", "<dog> <is_a> <animal>; <chases> <cat> .\n" + text("<{h}> <{r}> <{t}> .\n", FACTS[1:])),
    ],
)
def test_more_forms_give_the_same_graph(tmp_path, name, content):
    assert labelled(read(tmp_path, name, content)) == set(FACTS)


def test_json_keeps_labels_and_names_a_bad_line(tmp_path):
    rows = '{"h": 7, "r": "on", "t": "2020-01-01"}\n{"h": "x", "r": "on", "t": 12345678901234567890}\n'
    assert labelled(read(tmp_path, "g.jsonl", rows)) == {("7", "on", "2020-01-01"), ("x", "on", "12345678901234567890")}
    with pytest.raises(UserError, match="line 3: not a whole JSON value"):
        read(tmp_path, "g.jsonl", rows + '{"h": ')


def test_json_that_is_keyed_by_id(tmp_path):
    described = json.dumps({"dog": {"label": "Dog", "description": "barks"}})
    assert load_graph(write(tmp_path, train__tsv=TSV, entities__json=described)).texts[0] == "Dog: barks"


def test_parquet_ids_of_any_type_beside_binary_columns(tmp_path):
    key = uuid.UUID(int=2**127 + 5)
    table = {
        "head": pa.array([key.bytes], pa.uuid()),
        "thumbnail": [b"\xff\xd8"],
        "vector": [[0.5, 1.0]],
        "relation": pa.array(["has"]).dictionary_encode(),
        "tail": [12345678901.0],
    }
    pq.write_table(pa.table(table), tmp_path / "g.parquet")
    assert labelled(load_graph(tmp_path, holdout=0)) == {(str(key), "has", "12345678901")}


TURTLE = """@prefix : <http://zoo.test/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:rex :chases :tom, [ :is :bird ] ; rdfs:label "Hund"@de, "Rex"@en ; rdfs:comment "A dog" ;
     :mass 1.234 ; :born "2021-01-01"^^xsd:date ; :colour "brown" .
:chases rdfs:label "runs after" .
"""


@pytest.mark.parametrize("name", ["zoo.ttl", "zoo.txt"])
def test_rdf_literals_describe_their_subject(tmp_path, name):
    graph = read(tmp_path, name, TURTLE)
    rex = graph.entities.index("http://zoo.test/rex")
    assert graph.texts[rex] == "Rex: A dog" and numbers(graph) == {graph.entities[rex]: {"mass": 1.234, "born": 2021}}
    named = {label.removeprefix("http://zoo.test/") for label in graph.entities if not label.startswith("_:")}
    assert named == {"rex", "tom", "bird", "brown"} and len(graph.entities) == 5


@pytest.mark.parametrize(
    "pattern", ["<{0}> <at> [ <in> [ <town> <{1}> ] ] .\n", "<{0}> <at> _:a . _:a <in> _:b . _:b <town> <{1}> .\n"]
)
def test_blank_nodes_of_different_files_are_different(tmp_path, pattern):
    first, second = pattern.format("ann", "northby"), pattern.format("bob", "northby")
    graph = load_graph(write(tmp_path, train__ttl=first, test__ttl=second), holdout=0)
    assert len(graph.entities) == 7

    def update(content):
        return load_changes(write(tmp_path, train__ttl=content) / "train.ttl", graph.entities, graph.relations)

    assert len(set(update(pattern.format("ann", "southby")).entities) - set(graph.entities)) == 3
    assert labelled(update("<cy> <at> <home> .\n" + first)) == labelled(graph, "train") | {("cy", "at", "home")}


def test_blank_nodes_that_look_alike_stay_apart(tmp_path):
    assert len(read(tmp_path, "g.ttl", "<ann> <has> [], [] .").entities) == 3


def test_decimal_ids_are_whole_numbers():
    ids = pa.array(map(decimal.Decimal, ["0", "70", "1" * 25]), pa.decimal128(38, 9))
    table = pa.table({"head": ids, "relation": ["r"] * 3, "tail": ["x"] * 3})
    for data in (table, table.to_pylist()):
        assert load_graph(data, holdout=0).entities == ["0", "70", "1" * 25, "x"]


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_text_that_is_too_much_for_one_chunk_is_kept(monkeypatch, kind):
    monkeypatch.setattr("mkge_jax.io.formats.table._CHUNK_BYTES", 16)
    cells = ["barks loudly", None, "purrs all day long", "squeaks"]
    column = tables.read(pa.table({"id": list("abcd"), "text": pa.array(cells, kind)}), width=1).column(1)
    assert column.to_pylist() == [cell or "" for cell in cells] and column.num_chunks > 1


def test_json_may_be_one_long_line(tmp_path):
    facts = [(f"'{i}", "r" * 1000, f"{i + 1}'") for i in range(4100)]
    content = json.dumps([dict(zip(("head", "relation", "tail"), fact, strict=True)) for fact in facts])
    assert len(content) > MAX_LINE and labelled(read(tmp_path, "g.json", content)) == set(facts)


@pytest.mark.parametrize("description", ["barks\nloudly", 'a 12" dog', "barks\tloudly", 'says "woof"\r\nand\tmore'])
@pytest.mark.parametrize("last", [False, True])
def test_a_tsv_file_whose_writer_quoted_cells(tmp_path, description, last):
    rows = [["id", "description", "name"], ["dog", description, "Dog"], ["cat", "purrs", "Cat"]]
    with (write(tmp_path, train__tsv=TSV) / "entities.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([a, c, b] if last else [a, b, c] for a, b, c in rows)
    graph = load_graph(tmp_path)
    assert len(graph.entities) == 5 and graph.texts[:2] == [f"Dog: {description}", "Cat: purrs"]


def test_stray_quote_marks_in_a_tsv_file_merge_no_rows(tmp_path):
    facts = [*FACTS, ("dog", "is_a", '"good'), ("cat", "is_a", 'disc 12"')]
    assert labelled(read(tmp_path, "g.tsv", text("{h}\t{r}\t{t}\n", facts))) == set(facts)


def test_line_numbers_count_blank_lines_and_those_within_cells(tmp_path):
    with pytest.raises(UserError, match="line 7: expected"):
        read(tmp_path, "g.csv", 'head,relation,tail\n\n"a\nb",r,c\n\r\nc,r,d\nd,r\ne,r,f\n')


CELLS = st.text('ab" ,\n', max_size=4)


@given(st.lists(st.lists(CELLS, min_size=1, max_size=5), max_size=6))
def test_ragged_rows_are_read_as_the_csv_module_wrote_them(tmp_path_factory, rows):
    rows = [["x", "y", "z"]] * 7 + rows
    path = tmp_path_factory.mktemp("ragged") / "g.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    stripped = [[cell.strip() for cell in row] for row in rows]
    assert [cells for _, cells in tables.rows(path, width=3)] == [row for row in stripped if any(row)]


class Frame:
    """Offers a table as pandas and polars do."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(COLUMNS).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "rows",
    [
        FACTS,
        [("head", "relation", "tail"), *FACTS],
        (row for row in FACTS),
        np.array(FACTS),
        np.array(FACTS, object),
        [{"relation": r, "tail": t, "head": h} for h, r, t in FACTS],
        COLUMNS,
        pa.table(COLUMNS),
        Frame(),
        {"train": FACTS},
    ],
    ids=range(10),
)
def test_rows_in_memory_give_the_graph_of_the_file(tmp_path, rows):
    assert (
        load_graph(rows, holdout=0.2).fingerprint()
        == load_graph(write(tmp_path, train__tsv=TSV), holdout=0.2).fingerprint()
    )


def test_rows_in_memory_are_head_relation_and_tail_whatever_they_hold():
    assert labelled(load_graph([("s", "knows", "t")], holdout=0)) == {("s", "knows", "t")}
    assert labelled(load_graph(np.array([[0, 1, 5], [1, 0, 5]]), holdout=0)) == {("0", "1", "5"), ("1", "0", "5")}
    assert labelled(load_graph([("a", "b", "r")], columns="head,tail,relation", holdout=0)) == {("a", "r", "b")}


def test_splits_entities_and_features_from_memory(tmp_path):
    picture = write_picture(tmp_path / "cat.png")
    splits = {"test": [("mouse", "is_a", "animal")], "train": FACTS}
    table = pa.table({"id": ["cat"], "name": ["Tom"], "type": ["pet"], "mass": [1.234], "image": [[str(picture)]]})
    for entities in (table, {"cat": Entity("Tom", "", (picture,), "pet", {"mass": 1.234})}):
        graph = load_graph(splits, entities=entities, text_features={"cat": [1, 2], "owl": [3, 4]}, holdout=0.2)
        assert labelled(graph, "test") == set(splits["test"]) and graph.held_out == ("valid",)
        assert (graph.names[1], graph.kinds[1], numbers(graph)) == ("Tom", "pet", {"cat": {"mass": 1.234}})
        assert graph.pictures[1][0].read() == picture.read_bytes()
        assert graph.features["text"].inputs.values.tolist() == [[0, 0], [1, 2], [0, 0], [0, 0], [0, 0]]
    digests = [load_graph(FACTS, text_features={"cat": [1, x]}).features["text"].digest for x in (2, 2.0, 3)]
    assert digests[0] == digests[1] != digests[2]
    again = load_graph(graph)
    assert again.fingerprint() == graph.fingerprint() and again.held_out == graph.held_out
    assert again.features["text"].digest == graph.features["text"].digest and list(again.pictures) == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": None}, "not None"),
        ({"data": 7}, "not int"),
        ({"data": []}, "no training triples"),
        ({"data": ["abc", "def"]}, "row 1: expected the cells"),
        ({"data": [*FACTS, ("a", None, "b")]}, "row 6: expected a head"),
        ({"data": np.arange(3)}, "shape"),
        ({"data": {"train": FACTS, "extra": FACTS}}, "must be among"),
        ({"data": {"test": FACTS}}, "no training triples"),
        ({"data": {"head": ["a"], "relation": "r", "tail": ["b"]}}, "columns of one length"),
        ({"entities": 7}, "entities must be"),
        ({"entities": "absent.tsv"}, "Cannot read absent.tsv"),
        ({"entities": {"dog": Entity(), "cat": "Tom"}}, "ids to Entity"),
        ({"entities": {"dog": Entity(numbers={"mass": "much"})}}, "numbers by name"),
        ({"text_features": np.zeros((5, 2))}, "mapping of ids to vectors"),
        ({"text_features": {"dog": [1], "cat": [1, 2]}}, "one length"),
        ({"image_features": "absent.npz"}, "does not exist"),
        ({"images": ["a.png"]}, "must be a folder"),
        ({"columns": ["head"]}, "must be text"),
        ({"holdout": "0.1"}, "holdout"),
        ({"split_seed": 0.5}, "split_seed"),
        ({"unseen": ["text"]}, "unseen"),
    ],
)
def test_a_wrong_argument_is_a_user_error(arguments, message):
    with pytest.raises(UserError, match=message):
        load_graph(**{"data": FACTS} | arguments)
