"""Reading what is to change in a graph."""

import pytest
from helpers import labelled, write_picture
from test_data_formats import numbers
from test_misreading import false_rows
from test_reading import FACTS, TSV, write

from mkge_jax import Entity, UserError, load_graph
from mkge_jax.graph.changes import without
from mkge_jax.graph.resolving import resolved
from mkge_jax.io.assemble import of_entities
from mkge_jax.io.sources import load_changes


def changes(data, **options):
    return load_changes(data, ["dog", "cat", "start", "end", "Zo\u00eb"], ["is_a", "chases", "link"], **options)


@pytest.mark.parametrize(
    ("content", "fact"),
    [
        ("fox\tchases\towl\n", ("fox", "chases", "owl")),
        ("fox\towl\tchases\n", ("fox", "chases", "owl")),
        ("dog\tcat\tlikes\n", ("dog", "likes", "cat")),
        ("fox\tlikes\tcat\n", ("fox", "likes", "cat")),
        ("start\tlink\tend\n", ("start", "link", "end")),
        ("tail\trelation\thead\nfox\tchases\tdog\n", ("dog", "chases", "fox")),
        ("fox\tchases\towl\t0.5\n", ("fox", "chases", "owl")),
        ("Zoe\u0308\tchases\tcat\n", ("Zo\u00eb", "chases", "cat")),
    ],
)
def test_known_labels_settle_a_single_row(tmp_path, content, fact):
    graph = changes(write(tmp_path, new__tsv=content))
    assert labelled(graph, "train") == {fact} and sorted(graph.entities) == sorted(fact[::2]) and not graph.held_out


def test_a_relation_in_an_entitys_place_is_refused():
    with pytest.raises(UserError, match="row 1: 'cat' stands where the relation should"):
        changes([("dog", "cat", "chases")])


def test_changes_without_triples(tmp_path):
    write_picture(tmp_path / "images/cat.png")
    graph = changes(write(tmp_path, entities__csv="id,name\nfox,Fox\n", attributes__csv="dog,legs,4\n"))
    assert graph.entities == ["fox", "dog", "cat"] and graph.triples.shape == (0, 3)
    assert (graph.names[0], numbers(graph), list(graph.pictures)) == ("Fox", {"dog": {"legs": 4}}, [2])
    assert changes(tmp_path / "entities.csv").entities == ["fox"]
    assert changes(None, images=tmp_path / "images", text_features={"dog": [1]}).entities == ["dog", "cat"]
    with pytest.raises(UserError, match="holds no triples"):
        changes([])


def test_false_and_withdrawn_rows_are_to_be_withdrawn(tmp_path):
    rows = "head,relation,tail,truth\nfox,chases,cat,true\ndog,chases,cat,false\n"
    graph = changes(write(tmp_path, triples__csv=rows, test__csv="fox,is_a,dog\n", withdrawn__tsv="cat\tis_a\tdog\n"))
    assert false_rows(graph, "train") == {("dog", "chases", "cat"), ("cat", "is_a", "dog")}
    assert (labelled(graph, "train"), labelled(graph, "test")) == ({("fox", "chases", "cat")}, {("fox", "is_a", "dog")})
    assert false_rows(changes(tmp_path / "withdrawn.tsv"), "train") == {("cat", "is_a", "dog")}
    assert false_rows(changes(graph), "train") == false_rows(graph, "train")
    with pytest.raises(UserError, match="as a fact and also as false"):
        changes(write(tmp_path, withdrawn__tsv="fox\tchases\tcat\n"))


@pytest.mark.parametrize(
    "name",
    ["withdrawn-march", "2027_Withdrawn (1)", "withdrawn_triples", "MarchWithdrawals", "train-neg", "negatives2"],
)
def test_a_word_in_a_files_name_makes_its_rows_withdrawals(tmp_path, name):
    (tmp_path / f"{name}.csv").write_text("dog,chases,cat\n")
    for data in (tmp_path, tmp_path / f"{name}.csv"):
        graph = changes(data)
        assert false_rows(graph, "train") == {("dog", "chases", "cat")} and not len(graph.triples)
    graph = changes(write(tmp_path, march__csv="cat,chases,dog\n", withdrawn__csv="dog,is_a,cat\n"))
    assert len(false_rows(graph, "train")) == 2 and labelled(graph) == {("cat", "chases", "dog")}


def test_dated_tables_of_entities_and_attributes_are_no_triples(tmp_path):
    (tmp_path / "entities-march.csv").write_text("id,name,description\nfox,Fox,red\n")
    (tmp_path / "new_attributes.csv").write_text("dog,legs,4\n")
    graph = changes(tmp_path)
    assert (graph.texts[0], numbers(graph), len(graph.triples)) == ("Fox: red", {"dog": {"legs": 4}}, 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("removed.csv", "id\ndog\nRed fox\n"),
        ("removed-march.txt", "dog\nRed fox\n"),
        ("removed_entities.csv", "why,id,when\nsold,dog,May\n,Red fox,\n"),
        ("removed.jsonl", '{"id": "dog"}\n{"id": "Red fox"}\n'),
    ],
)
def test_entities_to_remove(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    for data in (tmp_path, tmp_path / name, {"removed": ["dog", "Red fox"]}, {"removed": {"id": ["dog", "Red fox"]}}):
        graph = changes(data)
        assert list(graph.removed) == ["dog", "Red fox"] and not graph.entities


@pytest.mark.parametrize("content", ["dog,chases,cat\n", "id,head,relation,tail\ndog,dog,chases,cat\n"])
def test_triples_among_the_removed_are_refused(tmp_path, content):
    with pytest.raises(UserError, match="belong in a file named withdrawn"):
        changes(write(tmp_path, removed__csv=content))


@pytest.mark.parametrize("name", ["withdrawn", "withdrawn_march"])
def test_a_whole_graph_leaves_out_what_is_withdrawn(tmp_path, name):
    graph = load_graph(write(tmp_path, links__tsv=TSV, **{f"{name}__tsv": "dog\tchases\tcat\n"}), holdout=0)
    assert labelled(graph) == set(FACTS) - {("dog", "chases", "cat")}


def test_a_graph_of_entities(tmp_path):
    picture = write_picture(tmp_path / "fox.png")
    graph = of_entities({"owl": Entity("Owl"), "fox": Entity("", "red", (picture,), "pest", {"legs": 4})})
    assert (graph.entities, graph.texts, graph.kinds) == (["owl", "fox"], ["Owl", "red"], ["", "pest"])
    assert numbers(graph) == {"fox": {"legs": 4}} and graph.pictures[1][0].read() == picture.read_bytes()


SHOP = load_graph(
    [("p1", "kept", "cool"), ("p2", "sold_in", "fruit"), ("/m/0_x", "kept", "cool")],
    entities={
        "p1": Entity("Banana", kind="food"),
        "p2": Entity("Pear, conference pear"),
        "cool": Entity("Cool"),
        "t1": Entity("Twin"),
        "t2": Entity("Twin"),
    },
    holdout=0,
)


def by_id(data, graph=SHOP, **options):
    return resolved(load_changes(data, graph.entities, graph.relations, **options), graph)


@pytest.mark.parametrize(
    ("row", "fact"),
    [
        (("Banana", "kept", "Cool"), ("p1", "kept", "cool")),
        (("conference pear", "Sold in", "FRUIT"), ("p2", "sold_in", "fruit")),
    ],
)
def test_names_are_read_as_in_predict(row, fact):
    assert labelled(by_id([row])) == {fact} == false_rows(by_id({"withdrawn": [row]}), "train")
    with pytest.raises(UserError, match="as a fact and also as false"):
        by_id({"train": [row], "withdrawn": [fact]})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Bananna,kept,cool", "no entity 'Bananna'. Close matches:\n  p1"),
        ("p1,kpet,cool", "no relation 'kpet'"),
        ("Twin,kept,cool", "names 2 entity ids"),
    ],
)
def test_a_withdrawal_creates_nothing(tmp_path, row, message):
    with pytest.raises(UserError, match=f"withdrawn.csv, line 2: .*{message}"):
        by_id(write(tmp_path, withdrawn__csv=f"p2,sold_in,fruit\n{row}\n"))


def test_what_an_update_describes_is_a_known_entity_only_if_it_gives_no_other_name():
    entities = {"Banana": Entity(description="yellow"), "pear": Entity("Pear soap"), "p3": Entity("Brioche")}
    graph = by_id([("Brioche", "kept", "cool"), ("p1", "kept", "dry"), ("/m/0__x", "kept", "dry")], entities=entities)
    assert labelled(graph) == {("p3", "kept", "cool"), ("p1", "kept", "dry"), ("/m/0__x", "kept", "dry")}
    texts = {label: text for label, text in zip(graph.entities, graph.texts, strict=True) if text}
    assert texts == {"p1": "yellow", "pear": "Pear soap", "p3": "Brioche"}


def test_a_name_of_another_kind_is_a_new_entity():
    table = {"head": ["Banana"], "head_type": ["brand"], "relation": ["kept"], "tail": ["Cool"], "tail_type": ["way"]}
    assert labelled(by_id(table)) == {("Banana", "kept", "cool")}


def test_a_removal_is_by_id_or_name_and_can_be_repeated():
    data = {"removed": ["banana"], "withdrawn": [("Banana", "kept", "cool")]}
    assert list(by_id(data).removed) == ["p1"]
    again = by_id(data, without(SHOP, ["p1"]))
    assert not again.removed and not again.false_triples
    with pytest.raises(UserError, match="no entity 'p9'"):
        by_id(None, removed=["p9"])
    with pytest.raises(UserError, match="'p1' is removed, and also has new facts"):
        by_id([("Banana", "sold_in", "fruit")], removed=["p1"])
