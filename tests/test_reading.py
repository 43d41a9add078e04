"""Triples, descriptions, word vectors and ready-made features."""

import csv
import gzip
import json

import helpers
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from helpers import labelled
from hypothesis import given
from hypothesis import strategies as st

from mkge_jax import UserError, load_graph
from mkge_jax.graph import words
from mkge_jax.io import feature_files, word_vectors
from mkge_jax.io.formats.text import MAX_LINE
from mkge_jax.io.summary import summarise

FACTS = [
    ("dog", "is_a", "animal"),
    ("cat", "is_a", "animal"),
    ("dog", "chases", "cat"),
    ("animal", "is_a", "thing"),
    ("cat", "chases", "mouse"),
]


def text(pattern, facts=FACTS):
    return "".join(pattern.format(h=h, r=r, t=t, n=n) for n, (h, r, t) in enumerate(facts))


TSV = text("{h}\t{r}\t{t}\n")


def write(folder, **files):
    for name, content in files.items():
        (folder / name.replace("__", ".")).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(tmp_path, name, content, **options):
    return load_graph(write(tmp_path, **{name: content}) / name, holdout=0, **options)


FORMS = {
    "plain.tsv": TSV,
    "plain.txt": TSV,
    "no_extension": TSV,
    "spaces.txt": text("{h}  {r} {t}\n"),
    "comma.csv": text("{h},{r},{t}\n"),
    "semicolon.csv": text("{h};{r};{t}\n"),
    "tabs.csv": TSV,
    "quoted.csv": text('"{h}", "{r}", "{t}"\r\n'),
    "quoted.tsv": '"head"\t"relation"\t"tail"\n' + text('"{h}"\t"{r}"\t"{t}"\n'),
    "packed.tsv.gz": gzip.compress(TSV.encode()),
    "UPPER.CSV": "HEAD,Relation,tAIL\n" + text("{h},{r},{t}\n"),
    "spo.csv": "subject,predicate,object\n" + text("{h},{r},{t}\n"),
    "dated.csv": "entity1,relation,entity2,start,end\n" + text("{h},{r},{t},19{n},20{n}\n"),
    "sourced.csv": "from,type,to,source\n" + text("{h},{r},{t},book{n}\n"),
    "properties.csv": "item,property,value\n" + text("{h},{r},{t}\n"),
    "letters.csv": "h,r,t\n" + text("{h},{r},{t}\n"),
    "own_words.csv": "animal_a,relation,animal_b\n" + text("{h},{r},{t}\n"),
    "reordered.tsv": "tail\thead\trelation\n" + text("{t}\t{h}\t{r}\n"),
    "relation_last.tsv": text("{h}\t{t}\t{r}\r\n"),
    "extra.csv": "row,head,relation,tail,source\n" + text("{n},{h},{r},{t},web\n"),
    "extra_no_header.tsv": text("{n}\t{h}\t{r}\t{t}\t1.0\n"),
    "trailing.csv": text("{h},{r},{t},\n"),
    "title.csv": "Our animals, 2024\n\nhead,relation,tail\n" + text("{h},{r},{t}\n"),
    "gaps.csv": "\n,,\n" + text("{h},{r},{t}\n\n , ,\n"),
    "bom.csv": "\ufeffhead,relation,tail\n" + text("{h},{r},{t}\n"),
    "padded.tsv": text(" {h} \t {r}\t{t}  \n"),
    "old_mac.tsv": text("{h}\t{r}\t{t}\r"),
    "joined.tsv": text("head\trelation\ttail\n{h}\t{r}\t{t}\n"),
    "graph.nt": "# comment\n" + text("<{h}> <{r}> <{t}> .\n"),
    "statements.txt": text("<{h}> <{r}> <{t}> .\n"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_graph(tmp_path, name):
    assert labelled(read(tmp_path, name, FORMS[name])) == set(FACTS)


def test_parquet(tmp_path):
    h, r, t = zip(*FACTS, strict=True)
    pq.write_table(pa.table({"weight": range(5), "tail": t, "relation": r, "head": h}), tmp_path / "train.parquet")
    assert labelled(load_graph(tmp_path)) == set(FACTS)
    pq.write_table(pa.table({"head": [1, 7], "relation": [1, 1], "tail": [7, None]}), tmp_path / "train.parquet")
    with pytest.raises(UserError, match="line 2"):
        load_graph(tmp_path)


def test_ntriples_literals_and_blank_nodes(tmp_path):
    content = '<http://a.org/x#1> <http://a.org/p> "caf\\u00e9 \\"au\\" lait"@fr .\n_:b1 <http://a.org/p> "1"^^<http://a.org/int>.\n'
    graph = read(tmp_path, "g.nt", content)
    assert graph.entities[1].startswith("_:")
    assert labelled(graph) == {
        ("http://a.org/x#1", "http://a.org/p", 'café "au" lait'),
        (graph.entities[1], "http://a.org/p", "1"),
    }


AWKWARD = [
    "nan",
    "NA",
    "null",
    "None",
    "00260881",
    "10280",
    "1e5",
    "/m/027rn",
    "http://a.org/b?c=d#e",
    "two words",
    '12" vinyl',
    '"quoted"',
    "#1",
    "猫",
    "قط",
    "a,b;c",
]


@pytest.mark.parametrize("suffix", ["tsv", "csv"])
def test_labels_are_exact_strings(tmp_path, suffix):
    labels = AWKWARD + ["line\nbreak, and comma"] * (suffix == "csv")
    facts = [(a, "null", b) for a, b in zip(labels, labels[1:], strict=False)]
    path = tmp_path / f"train.{suffix}"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(facts) if suffix == "csv" else file.write(text("{h}\t{r}\t{t}\n", facts))
    assert labelled(load_graph(path)) == set(facts)


LABELS = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff"), min_size=1, max_size=8
).filter(lambda s: s == s.strip())


@given(st.sets(st.tuples(LABELS, LABELS, LABELS), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_any_labels_survive(tmp_path_factory, facts, separator):
    path = tmp_path_factory.mktemp("any") / ("g.tsv" if separator == "\t" else "g.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("head", "relation", "tail"), *facts]
        file.write(text("{h}\t{r}\t{t}\n", rows)) if separator == "\t" else csv.writer(
            file, delimiter=separator
        ).writerows(rows)
    assert labelled(load_graph(path)) == facts


def test_integer_ids_are_just_labels(tmp_path):
    graph = read(tmp_path, "g.tsv", "head\trelation\ttail\n1\t1\t500\n500\t3\t7\n")
    assert sorted(graph.entities) == ["1", "500", "7"] and labelled(graph) == {("1", "1", "500"), ("500", "3", "7")}


def test_column_order_comes_from_the_flag_then_the_header_then_the_list(tmp_path):
    unclear = "a\tb\tc\nd\te\tf\n"
    with pytest.raises(UserError, match="--columns"):
        read(tmp_path, "train.tsv", unclear)
    assert (
        load_graph(write(tmp_path, relations__txt="c\nf\n")).origin.columns
        == "head,tail,relation (from the relation list)"
    )
    graph = read(tmp_path, "train.tsv", "relation\thead\ttail\n" + unclear)
    assert ("b", "a", "c") in labelled(graph) and "header" in graph.origin.columns
    assert labelled(read(tmp_path, "train.tsv", "relation\thead\ttail\n" + unclear, columns="tail,relation,head")) == {
        ("c", "b", "a"),
        ("f", "e", "d"),
    }
    with pytest.raises(UserError, match="--columns=head,relation must"):
        load_graph(tmp_path, columns="head,relation")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.tsv", TSV + "dog\tis_a\n", "g.tsv, line 6"),
        ("g.tsv", "dog\tis_a\n" + TSV, "g.tsv, line 1"),
        ("g.tsv", TSV + "dog\t\tcat\n", "g.tsv, line 6"),
        ("g.tsv", TSV.encode() + b"caf\xe9\tis_a\tplace\n", "g.tsv, line 6: not UTF-8"),
        ("g.tsv", TSV.encode("utf-16"), "g.tsv, line 1: not UTF-8"),
        ("g.csv", text("{h},{r},{t}\n") + '"open,is_a,b\nc,is_a,d\n', "g.csv, line 6"),
        ("g.csv", text("{h},{r},{t}\n") + "Smith, J,is_a,b\n", "g.csv, line 6: 4 cells"),
        ("g.tsv.gz", gzip.compress(TSV.encode())[:-9], "gzip"),
        ("g.nt", "<a> <b> <c> .\n<a> <b>\n", "g.nt, line 2"),
        ("g.parquet", "not parquet", "Parquet"),
        ("g.tsv", "", "no training triples"),
        ("g.tsv", "head\trelation\ttail\n", "no training triples"),
    ],
    ids=range(12),
)
def test_bad_files_are_named_with_their_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 1: longer than"):
        read(tmp_path, "g.tsv", "x" * (MAX_LINE + 5))


def test_openke_and_kg_bert_layouts(tmp_path_factory):
    openke = write(
        tmp_path_factory.mktemp("a"),
        entity2id__txt="3\r\nb\t0\r\na\t1\r\nc\t2\r\n",
        relation2id__txt="1\nr\t0\n",
        train2id__txt="1\n0 1 0\n",
        test2id__txt="1\n2 0 0\n",
    )
    graph = load_graph(openke)
    assert graph.entities == ["b", "a", "c"] and labelled(graph, "test") == {("c", "r", "b")}
    with pytest.raises(UserError, match="promises 2 rows, but 1"):
        load_graph(write(openke, train2id__txt="2\n0 1 0\n"))
    graph = load_graph(
        write(
            tmp_path_factory.mktemp("b"),
            train__tsv=TSV,
            dev__tsv="mouse\tis_a\tanimal\n",
            entity2text__txt='dog\tdog, a pet, "woof\n',
        )
    )
    assert labelled(graph, "valid") == {("mouse", "is_a", "animal")} and (graph.names[0], graph.descriptions[0]) == (
        "dog",
        'a pet, "woof',
    )


def test_duplicates_count_once_and_overlap_leaves_train(tmp_path):
    graph = load_graph(write(tmp_path, train__tsv=TSV + TSV, valid__tsv="", test__tsv="dog\tchases\tcat\n"))
    assert labelled(graph, "train") == set(FACTS) - {("dog", "chases", "cat")} and len(graph.train) == 4
    assert (graph.origin.duplicates, graph.origin.overlap) == (5, 1)


def test_one_file_is_split_by_seed_and_keeps_every_entity_in_train(tmp_path):
    facts = helpers.random_triples(np.random.default_rng(0), 1000, 300, 4)
    path = write(tmp_path, g__tsv="head\trelation\ttail\n" + text("e{h}\tr{r}\te{t}\n", facts)) / "g.tsv"
    graph = load_graph(path)
    assert len(graph.valid) == len(graph.test) == len(facts) // 10 and len(labelled(graph)) == len(
        graph.triples
    ) == len(facts)
    assert graph.trained.all() and "Held out" in graph.origin.notes[0]
    assert (
        labelled(load_graph(path), "test")
        == labelled(graph, "test")
        != labelled(load_graph(path, split_seed=1), "test")
    )


def test_200_triples_over_205_entities_still_train(tmp_path, mkge):
    write(tmp_path, g__tsv=text("e{h}\tr\te{t}\n", [(i + 5, 0, i % 5) for i in range(200)]))
    printed = mkge(f"--data={tmp_path}/g.tsv", f"--workdir={tmp_path}/run", "--epochs=1", "--dim=4")
    assert "so sparse" in printed.err and json.loads((tmp_path / "run/metrics.json").read_text())["triples"] == 1


def test_entities_outside_train_are_kept_and_counted(tmp_path):
    graph = load_graph(
        write(
            tmp_path,
            train__tsv=TSV,
            valid__tsv="",
            test__tsv="fox\tchases\tcat\n",
            entities__csv="ID,Description\ndog,a pet\nowl,a bird\n",
        )
    )
    assert {"fox", "owl"} <= set(graph.entities)
    assert (summarise(graph)["unseen_entities"], summarise(graph)["with_text"]) == (2, 2)


@pytest.mark.parametrize(
    "files",
    [
        {"entities__tsv": "id\tname\tdescription\ndog\tDog\tbarks, loudly\ncat\tCat\n"},
        {"entities__tsv": "dog\tDog\tbarks, loudly\ncat\tCat\t\n"},
        {"entities__csv": 'Pets\nprice;Description;Name;ID\n3;"barks, loudly";Dog;dog\n4;;Cat;cat\n'},
        {"entities__tsv": "id;name;description\ndog;Dog;barks, loudly\ncat;Cat;\n"},
        {"entities__csv": 'pet,title,text\ndog,Dog,"barks, loudly"\ncat,Cat,\n'},
        {
            "entity2text__txt": "dog\tDog\ncat\tCat\n",
            "entity2textlong__txt": "dog\tbarks, loudly\n",
            "entities__txt": "dog\ncat\n",
        },
    ],
)
def test_forms_of_descriptions(tmp_path, files):
    graph = load_graph(write(tmp_path, train__tsv=TSV, **files))
    assert {e: t for e, t in zip(graph.entities, graph.texts, strict=True) if t} == {
        "dog": "Dog: barks, loudly",
        "cat": "Cat",
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"entities__tsv": "id\tname\n1\tdog\n"}, "describes no entity"),
        ({"entities__tsv": "id\tname\ndog\tA\ndog\tB\n"}, "line 3: 'dog' is already described"),
        ({"entities__tsv": 'id\ttext\ndog\t"barks\nloudly"\ncat\t"purrs\n'}, "line 3: a cell seems to span lines"),
        ({"train__csv": "a,b,c\n"}, "both train.csv and train.tsv"),
        ({"test__tsv": text("{h}\t{t}\t{r}\n") * 3}, "columns"),
    ],
)
def test_folders_that_cannot_be_right(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        load_graph(write(tmp_path, train__tsv=TSV, **files))


def test_words():
    assert words.content_words("The Café's 2 dogs, of course!") == ["café", "2", "dogs", "course"]
    assert words.content_words("猫是动物 cat猫") == ["猫", "动", "物", "cat", "猫"]
    assert words.split("हिन्दी भाषा") == ["हिन्दी", "भाषा"]


@pytest.mark.parametrize("name", ["word2vec.txt", "word2vec.bin", "word2vec.bin.gz", "glove.txt"])
def test_word_vectors(tmp_path, name):
    from gensim.models import KeyedVectors

    vectors = KeyedVectors(2)
    vectors.add_vectors(["Dog", "dog", "Café", "other"], np.float32([[9, 9], [1, 2], [3, 4], [5, 6]]))
    vectors.save_word2vec_format(str(tmp_path / name), binary=".bin" in name, write_header="glove" not in name)
    found = word_vectors.read(tmp_path / name, {"dog", "café", "absent"})
    assert {word: vector.tolist() for word, vector in found.items()} == {"dog": [1, 2], "café": [3, 4]}


def test_ready_made_features_are_matched_by_label(tmp_path):
    matrix = np.float32([[1, 2], [3, 4], [5, 6]])
    np.savez(tmp_path / "a.npz", labels=["b", "zz", "a"], features=matrix)
    np.savez(tmp_path / "b.npz", b=matrix[0], a=matrix[2])
    safetensors.numpy.save_file(
        {"features": matrix}, tmp_path / "c.safetensors", {"labels": json.dumps(["b", "zz", "a"])}
    )
    for path in tmp_path.iterdir():
        values, present = feature_files.read(path).for_entities(["a", "b", "c"]).inputs
        assert values.tolist() == [[5, 6], [1, 2], [0, 0]] and present.tolist() == [True, True, False]
    for arrays, message in (
        ({"labels": np.array(["a", "b", "c"], object), "features": matrix}, "pickled"),
        ({"features": matrix}, "labels"),
        ({"labels": ["x", "y", "z"], "features": matrix}, "matches no entity"),
        ({"labels": ["a", "b", "c"], "features": matrix * np.nan}, "NaN"),
    ):
        np.savez(tmp_path / "bad.npz", **arrays)
        with pytest.raises(UserError, match=message):
            feature_files.read(tmp_path / "bad.npz").for_entities(["a", "b", "c"])


@helpers.needs_benchmarks
@pytest.mark.parametrize(
    ("name", "counts", "fact"),
    [
        ("wn9", (6555, 9, 11741, 1337, 1319), ("n02103406", "_hypernym", "n02084071")),
        ("wn18rr", (40943, 11, 86835, 3034, 3134), ("00260881", "_hypernym", "00260622")),
        (
            "fb15k237",
            (14541, 237, 272115, 17535, 20466),
            ("/m/027rn", "/location/country/form_of_government", "/m/06cx9"),
        ),
    ],
)
def test_the_benchmarks_load_with_no_flag(name, counts, fact):
    graph = load_graph(helpers.BENCHMARKS / name)
    assert tuple(map(len, (graph.entities, graph.relations, graph.train, graph.valid, graph.test))) == counts
    assert fact in labelled(graph, "train") and "text" in graph.modalities


def test_the_unseen_entity_protocol():
    whole, graph = load_graph("wordnet"), load_graph("wordnet", unseen="image")
    hidden = {e for e, text in enumerate(graph.texts) if not text}
    assert len(hidden) == round(len(whole.pictures) / 10) and hidden <= graph.pictures.keys()
    assert graph.held_out == ("valid",)
    assert (np.isin(graph.test[:, ::2], list(hidden)).sum(1) == 1).all()
    assert not np.isin(np.concatenate([graph.train, graph.valid])[:, ::2], list(hidden)).any()
    with_both = load_graph("wordnet", unseen="both")
    new = np.setdiff1d(with_both.test[:, ::2], with_both.train[:, ::2]).tolist()
    assert with_both.texts == whole.texts and len(set(new) & with_both.pictures.keys()) >= len(hidden) - 5
    shuffled = load_graph("wordnet", shuffle_images=True)
    assert all(shuffled.pictures[e][0].name != own[0].name for e, own in whole.pictures.items())
