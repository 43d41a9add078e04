"""Files that invite a wrong reading. Each is read rightly, or refused, or the choice is reported."""

import gzip

import helpers
import pytest
from helpers import labelled
from test_reading import FACTS, TSV, read, text, write

from mkge_jax import UserError, load_graph
from mkge_jax.graph.labels import Labels
from mkge_jax.io import word_vectors
from mkge_jax.io.summary import summarise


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
    assert (len(graph.valid), len(graph.test), graph.held_out) == (0, 1, ())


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


def false_rows(graph, split):
    return {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.false_triples[split]}


@pytest.mark.parametrize(
    ("header", "yes", "no", "columns"),
    [
        ("", "1", "-1", None),
        ("", "1", "-1", "head,relation,tail,_"),
        ("", "1", "0", None),
        ("", "True", "False", None),
        ("head\trelation\ttail\tlabel\n", "1", "0", None),
        ("head\trelation\ttail\tis_true\n", "", "no", None),
        ("subject\tpredicate\tobject\tnegated\n", "false", "true", None),
        ("head\trelation\ttail\tchecked\n", "1", "0", "head,relation,tail,truth"),
    ],
)
def test_false_rows_are_never_facts(tmp_path, header, yes, no, columns):
    content = header + TSV.replace("\n", f"\t{yes}\n") + f"mouse\tchases\tdog\t{no}\n"
    graph = read(tmp_path, "a.tsv", content, columns=columns)
    assert labelled(graph) == set(FACTS) and false_rows(graph, "train") == {("mouse", "chases", "dog")}
    assert "1 rows of train are marked as false" in " ".join(graph.origin.notes)


@pytest.mark.parametrize("extra", ["0", "{n}", "2{n}\t-1", "2{n}\t0"])
def test_times_and_padding_do_not_make_rows_false(tmp_path, extra):
    assert labelled(read(tmp_path, "a.tsv", text("{h}\t{r}\t{t}\t" + extra + "\n"))) == set(FACTS)


def test_a_truth_column_with_another_word_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 7: .*'maybe'"):
        read(tmp_path, "a.csv", "h,r,t,label\n" + text("{h},{r},{t},1\n") + "cat,chases,dog,maybe\n")


def test_files_of_negatives(tmp_path):
    negatives = "mouse\tchases\tdog\ndog\tchases\tcat\nowl\tchases\tcat\n"
    graph = folder(tmp_path, test__tsv="mouse\tis_a\tanimal\n", test_negatives__tsv=negatives)
    assert false_rows(graph, "test") == {("mouse", "chases", "dog")} and len(graph.entities) == 5
    assert "1 of them have a label that no fact has" in " ".join(graph.origin.notes)
    assert summarise(graph)["false_triples"] == {"test": 1}


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        (":START_ID(Animal),:END_ID(Animal),since:int,:TYPE", "{h},{t},19{n},{r}"),
        ("~id,~from,~to,~label", "e{n},{h},{t},{r}"),
        ("?s,?p,?o", "{h},{r},{t}"),
        ("Source,Target,Type,Id,Label,Weight", "{h},{t},Directed,{n},{r},1"),
        ("edge_id,source,target,type", "e{n},{h},{t},{r}"),
        ("target,verb,source,weight", "{t},{r},{h},0.5"),
        ("relation,x_id,x_type,y_id,y_type", "{r},{h},life,{t},life"),
        ("source_type,source_node,relation,target_type,target_node", "life,{h},{r},life,{t}"),
        ("a.name,type(r),b.name", "{h},{r},{t}"),
        ("Exported,2024,by us\nhead,relation,tail", "{h},{r},{t}"),
    ],
)
def test_the_headers_of_other_tools(tmp_path, header, pattern):
    assert labelled(read(tmp_path, "a.csv", f"{header}\n" + text(pattern + "\n"))) == set(FACTS)


def test_a_header_in_unknown_words_is_told_by_never_recurring(tmp_path):
    facts = [(f"e{i}", f"r{i % 3}", f"e{i * 7 % 30}") for i in range(30)]
    graph = read(tmp_path, "a.csv", "Kopf,Beziehung,Ziel\n" + text("{h},{r},{t}\n", facts))
    assert labelled(graph) == set(facts) and "was read as a header" in graph.origin.notes[0]


@pytest.mark.parametrize("place", [0, 3])
def test_a_fact_in_the_words_of_a_header_stays_a_fact(tmp_path, place):
    facts = [*FACTS, ("source", "link", "dog"), ("cat", "link", "target")]
    facts.insert(place, ("source", "link", "target"))
    assert labelled(read(tmp_path, "a.csv", text("{h},{r},{t}\n", facts))) == set(facts)


@pytest.mark.parametrize("rows", ["dog\tDog\tbarks\ncat\tname\ttext\n", "cat\tname\ttext\ndog\tDog\tbarks\n"])
def test_the_row_of_a_known_entity_is_no_header(tmp_path, rows):
    assert folder(tmp_path, entities__tsv=rows).texts[:2] == ["Dog: barks", "name: text"]


def test_a_header_whose_words_are_entities_too(tmp_path):
    facts = [*FACTS, ("head", "is_a", "thing"), ("tail", "is_a", "relation")]
    assert labelled(read(tmp_path, "a.csv", "head,relation,tail\n" + text("{h},{r},{t}\n", facts))) == set(facts)


def test_an_entity_called_key_and_a_row_of_sums(tmp_path):
    graph = folder(tmp_path, train__tsv=TSV + "key\tis_a\tthing\n", entities__tsv="key\topens doors\ndog\tbarks\n")
    assert graph.texts[graph.entities.index("key")] == "opens doors"
    assert len(folder(tmp_path, entities__tsv="id\tlegs\ndog\t4\ncat\t4\nTotal\t8\n").entities) == 5


def test_an_id_under_two_types_is_two_entities(tmp_path):
    rows = "head_type,head,relation,tail_type,tail\nreader,1,read,book,1\nreader,1,read,book,2\n"
    graph = load_graph(write(tmp_path, train__csv=rows, entities__csv="id,type,name\n1,reader,Ada\n1,book,Emma\n"))
    assert graph.entities == ["reader:1", "book:1", "book:2"] and graph.kinds == ["reader", "book", "book"]
    assert graph.names == ["Ada", "Emma", ""] and summarise(graph)["loops"] == 0
    assert summarise(read(tmp_path, "a.csv", "head,relation,tail\n1,read,1\n1,read,2\n"))["loops"] == 1


LABELS = ["thing", "mouse", "dog", "cat", "animal"]
NUMBERED = [(LABELS.index(h), ["is_a", "chases"].index(r), LABELS.index(t)) for h, r, t in FACTS]


def name_map(pattern, labels):
    return "".join(pattern.format(label=label, n=n) + "\n" for n, label in enumerate(labels))


@pytest.mark.parametrize("row", ["{h}\t{r}\t{t}\n", "{h} {t} {r}\n", "{h}\t{r}\t{t}\t2{n}\t0\n"])
@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (("entity2id.txt", "relation2id.txt"), "{label}\t{n}\t1900-##-##\t-"),
        (("entity2id.txt", "relation2id.txt"), "{label} {n} 1900 2000"),
        (("entity2id.txt", "relation2id.txt"), '{n};"{label}"'),
        (("entities.dict", "relations.dict"), "{n}\t{label}"),
        (("entity_ids.del", "relation_ids.del"), "{n}\t{label}"),
    ],
)
def test_numbered_triples_take_their_labels_from_maps(tmp_path, row, names, pattern):
    maps = {names[0]: name_map(pattern, LABELS), names[1]: name_map(pattern, ["is_a", "chases"])}
    graph = folder(tmp_path, train__tsv=text(row, NUMBERED), **maps)
    assert labelled(graph) == set(FACTS) and graph.entities == LABELS


def test_numbered_triples_with_tables_of_names(tmp_path):
    maps = {"entities.csv": name_map("{n},{label}", LABELS), "relations.csv": "id,name\n0,is_a\n1,chases\n"}
    graph = folder(tmp_path, train__tsv=text("{h}\t{r}\t{t}\n", NUMBERED), **maps)
    assert graph.relations == ["is_a", "chases"] and graph.names[graph.entities.index("2")] == "dog"


def test_a_map_in_angle_brackets_joins_ntriples(tmp_path):
    write(tmp_path, train__txt=text("<{h}> <{r}> <{t}> .\n"), entity2id__txt=name_map("<{label}> {n}", LABELS))
    assert load_graph(tmp_path).entities == LABELS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"entity2id.txt": "owl\t0\nfox\t1\n"}, "entity2id.txt matches nothing"),
        (
            {"train.tsv": "head\trelation\ttail\n0\tr\t1\n1\tr\t2\n", "entity2id.txt": "owl\t0\nfox\t1\n"},
            "line 3: '2' is not a number of entity2id.txt",
        ),
        ({"train.tsv": text("{h}\t{t}\t5\n")}, "looks like a weight"),
        ({"train.tsv": "relation,tail,label\n" + text("{r},{t},true\n")}, "has no head"),
        ({"train.tsv": "head,relation,tail\n0,r,1\n", "entity2id.txt": "owl 0\nowl 1\n"}, "2 numbers the label 'owl'"),
        ({"entity2id.txt": "dog\tNaN\ncat\t1\n"}, "line 1: expected a label and a number"),
        ({"attributes.csv": "id,legs,mass\ndog,4,20\ncat,4,3\n"}, "belongs in entities.tsv"),
        ({"train.tsv": text('"{h}\t{r}\t{t}"\n')}, 'line 1: whole lines are enclosed in "'),
        ({"train.tsv": text('"{h},{r},{t}"\n')}, "line 1: .*whole line"),
        ({"train.tsv": text("('{h}', '{r}', '{t}'),\n")}, r"line 1: whole lines are enclosed in \("),
        ({"train.tsv": text("{h}\t{r}\t{t};\n", [(i, "r", i + 1) for i in range(9)])}, "differ only by a mark"),
        ({"train.tsv": TSV + "dog\tis_a\tpet\tsince\t1901\n"}, "line 6: .*--columns=head,relation,tail,_,_"),
    ],
)
def test_what_cannot_be_the_graph_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        load_graph(write(tmp_path, **{"train.tsv": TSV} | files))


def test_optional_cells_are_passed_over_when_asked(tmp_path):
    graph = read(tmp_path, "a.tsv", TSV + "dog\tis_a\tpet\tsince\t1901\n", columns="head,relation,tail,_,_")
    assert labelled(graph) == {*FACTS, ("dog", "is_a", "pet")}


@pytest.mark.parametrize("name", ["stat.txt", "sizes.txt"])
def test_a_stray_table_is_not_train(tmp_path, name):
    with pytest.raises(UserError, match="training triples are missing"):
        load_graph(write(tmp_path, test__txt=TSV, **{name: "5\t2\t0\n"}), columns="head,relation,tail")


def test_two_unicode_spellings_are_one_label(tmp_path):
    one, two = "Zo\u00eb", "Zoe\u0308"
    helpers.write_picture(tmp_path / f"images/{one}.png")
    rows = f"{TSV}{two}\tchases\tcat\ndog\tchases\t{one}\n"
    graph = folder(tmp_path, train__tsv=rows, entities__tsv=f"id\tname\n{one}\tZ\n")
    number = Labels("entity", graph.entities).index(one)
    assert len(graph.entities) == 6 and graph.entities[number] == two
    assert graph.names[number] == "Z" and list(graph.pictures) == [number]


def test_notes_say_what_scores_an_entity_without_triples(tmp_path):
    notes = folder(tmp_path, test__tsv="fox\tchases\towl\n").origin.notes
    assert "their scores mean nothing. That is every entity of valid and test" in notes[-1]
    notes = folder(tmp_path, entities__tsv="id\tname\ndog\tDog\nfox\tFox\n").origin.notes
    assert notes[-2].endswith("scored from their text.") and notes[-1].endswith("their scores mean nothing.")


def test_a_relation_that_the_split_leaves_out_of_test_is_named():
    graph = load_graph([(i, "often", j) for i in range(6) for j in range(6)] + [(0, "once", 1)])
    assert graph.held_out == ("valid", "test") and graph.origin.notes[-1].startswith("No test triple has once")


def test_a_whole_name_wins_and_a_qualifier_is_no_name():
    labels = Labels("entity", list("abcde"), ["Paris, Texas", "Paris", "dog, Canis familiaris", "Dog", "Bach, J. Bach"])
    assert [labels.find(name) for name in ("Paris", "paris", "paris, texas", "canis familiaris")] == [1, 1, 0, 2]
    assert labels.find("J. Bach") == 4
    with pytest.raises(UserError, match="no entity 'Texas'. Close matches:\n  a  Paris, Texas"):
        labels.find("Texas")
