"""Graphs as other tools export them. Each export below is of the same small graph."""

import json
import re
import shlex

import networkx
import pyarrow as pa
import pyarrow.parquet as pq
import pyoxigraph
import pytest
from helpers import labelled
from test_data_formats import numbers, write_sheets

from mkge_jax import UserError, load_graph
from mkge_jax.io.sources import load_changes

NAMES = ["ash", "bay", "cress", "dill", "elder", "fig", "gout", "hives", "itch", "jitters", "kinks", "lisp"]
KINDS = ["herb"] * 6 + ["ailment"] * 6
NODES = [{"i": i, "own": i % 6, "name": NAMES[i], "kind": KINDS[i], "mass": i + 0.5} for i in range(12)]
LINKS = [(i, "eases", 6 + (i + step) % 6) for i in range(6) for step in (0, 1)]
LINKS += [(6 + i, "spoils", (i + 2) % 6) for i in range(6)] + [(i, "spoils", (i + 1) % 6) for i in range(6)]
EDGES = [
    {"n": n, "r": r} | {f"{end}{key}": value for end, i in (("h", h), ("t", t)) for key, value in NODES[i].items()}
    for n, (h, r, t) in enumerate(LINKS)
]
FACTS = {(NAMES[h], r, NAMES[t]) for h, r, t in LINKS}
PAIRS = {(head, "linked_to", tail) for head, _, tail in FACTS}


def lines(rows, header, pattern, **wanted):
    chosen = [row for row in rows if wanted.items() <= row.items()]
    return "".join(f"{line}\n" for line in [*[header] * bool(header), *(pattern.format(**row) for row in chosen)])


def nodes(header, pattern, **wanted):
    return lines(NODES, header, pattern, **wanted)


def edges(header, pattern, **wanted):
    return lines(EDGES, header, pattern, **wanted)


def objects(rows, pattern):
    """JSON objects, from a pattern in which `<key>` stands for a value."""
    return [json.loads(re.sub(r"<(\w+)>", lambda key, row=row: str(row[key[1]]), pattern)) for row in rows]


def jsonl(*groups):
    return "".join(json.dumps(row) + "\n" for rows in groups for row in rows)


def saved(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(content), path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def by_name(graph, split=None):
    name = {label: own or label for label, own in zip(graph.entities, graph.names, strict=True)}
    return {(name[h], r, name[t]) for h, r, t in (labelled(graph, split) if split else labelled(graph))}


PLAIN_NODES = nodes("id,name,type", "n{i},{name},{kind}")
PLAIN_EDGES = edges("source,target,type", "n{hi},n{ti},{r}")
JSON_NODES = objects(NODES, '{"id": <i>, "name": "<name>", "kind": "<kind>"}')
JSON_EDGES = objects(EDGES, '{"source": <hi>, "target": <ti>, "relation": "<r>"}')
TRIPLES = objects(EDGES, '{"head": "<hname>", "relation": "<r>", "tail": "<tname>"}')
PRIME = "{r},{r} it,{hi},{hown},{hkind},{hname},SRC,{ti},{town},{tkind},{tname},SRC"
PRIME_HEADER = "relation,display_relation,x_index,x_id,x_type,x_name,x_source,y_index,y_id,y_type,y_name,y_source"
APOC_NODE = '{"id": "<%si>", "labels": ["<%skind>"], "properties": {"name": "<%sname>"}}'

WITH_KINDS = {
    "any names": {"things.csv": PLAIN_NODES, "wiring.csv": PLAIN_EDGES},
    "entities and relations": {"entities.csv": PLAIN_NODES, "relations.csv": PLAIN_EDGES},
    "nodes beside train": {"nodes.csv": PLAIN_NODES, "train.csv": PLAIN_EDGES, "notes.txt": "Made in May.\n"},
    "no headers": {"a.tsv": nodes("", "n{i}\t{kind}\t{name}"), "b.tsv": edges("", "n{hi}\t{r}\tn{ti}")},
    "ends known by their values": {
        "stock.csv": nodes("code,name,type", "n{i},{name},{kind}"),
        "effects.csv": edges("giver,taker,effect,strength", "n{hi},n{ti},{r},0.{n}"),
    },
    "neo4j": {
        "nodes.csv": nodes("thingId:ID,name,mass:float,:LABEL", "n{i},{name},{mass},{kind}"),
        "rels.csv": edges(":START_ID,role,:END_ID,:TYPE", "n{hi},role {n},n{ti},{r}"),
    },
    "neo4j with id spaces": {
        "herbs.csv": nodes("id:ID(H),name,:LABEL", "{own},{name},herb", kind="herb"),
        "ailments.csv": nodes("id:ID(A),name,:LABEL", "{own},{name},ailment", kind="ailment"),
        "a.csv": edges(":START_ID(H),:END_ID(A),:TYPE", "{hown},{town},{r}", r="eases"),
        "b.csv": edges(":START_ID(A),:END_ID(H),:TYPE", "{hown},{town},{r}", hkind="ailment"),
        "spoils.csv": edges(":START_ID(H),:END_ID(H)", "{hown},{town}", hkind="herb", tkind="herb"),
    },
    "neo4j with header files": {
        "Thing-header.csv": ":ID;name;:LABEL\n",
        "Thing-part000.csv": nodes("", "n{i};{name};{kind}"),
        "Link-header.csv": ":START_ID;:END_ID;:TYPE\n",
        "Link-part000.csv": edges("", "n{hi};n{ti};{r}", r="eases"),
        "Link-part001.csv": edges("", "n{hi};n{ti};{r}", r="spoils"),
    },
    "apoc csv": {
        "all.csv": nodes("_id,_labels,name,_start,_end,_type", "{i},:{kind},{name},,,") + edges("", ",,,{hi},{ti},{r}")
    },
    "apoc json": {
        "all.json": jsonl(
            [{"type": "node"} | row for row in objects(NODES, APOC_NODE % ("", "", ""))],
            objects(
                EDGES,
                '{"type": "relationship", "id": "<n>", "label": "<r>", '
                f'"start": {APOC_NODE % ("h", "h", "h")}, "end": {APOC_NODE % ("t", "t", "t")}}}',
            ),
        )
    },
    "entities and relations on lines": {
        "memory.jsonl": jsonl(
            objects(NODES, '{"type": "entity", "name": "<name>", "entityType": "<kind>"}'),
            objects(EDGES, '{"type": "relation", "from": "<hname>", "to": "<tname>", "relationType": "<r>"}'),
        )
    },
    "neptune": {
        "v.csv": nodes("~id,~label,name:String", "n{i},{kind},{name}"),
        "e.csv": edges("~id,~from,~to,~label", "e{n},n{hi},n{ti},{r}"),
    },
    "kgx": {
        "x_nodes.tsv": nodes("id\tcategory\tname\tprovided_by", "X:{i}\t{kind}\t{name}\tus"),
        "x_edges.tsv": edges(
            "id\tsubject\tpredicate\tobject\trelation\tcategory", "u{n}\tX:{hi}\t{r}\tX:{ti}\tRO:1\tA"
        ),
        "stats.yaml": "nodes: 12\n",
    },
    "hetionet": {
        "net-v1.0-nodes.tsv": nodes("id\tname\tkind", "{kind}::{own}\t{name}\t{kind}"),
        "net-v1.0-edges.sif": edges("source\tmetaedge\ttarget", "{hkind}::{hown}\t{r}\t{tkind}::{town}"),
        "metaedges.tsv": "metaedge\tshort\tedges\tsource_nodes\ttarget_nodes\neases\te\t12\t6\t6\n",
    },
    "hetionet json": {
        "net.json": {
            "metaedge_tuples": [["herb", "ailment", "eases", "both"]],
            "nodes": objects(NODES, '{"kind": "<kind>", "identifier": <own>, "name": "<name>", "data": {"url": "u"}}'),
            "edges": objects(
                EDGES,
                '{"source_id": ["<hkind>", <hown>], "target_id": ["<tkind>", <town>], "kind": "<r>", '
                '"direction": "both", "data": {"source": "us"}}',
            ),
        }
    },
    "primekg": {"kg.csv": edges(PRIME_HEADER, PRIME)},
    "primekg whole": {
        "kg.csv": edges(PRIME_HEADER, PRIME),
        "edges.csv": edges("relation,display_relation,x_index,y_index", "{r},{r} it,{hi},{ti}"),
        "nodes.csv": nodes("node_index,node_id,node_type,node_name", "{i},{own},{kind},{name}"),
    },
    "an id that is another order of the index": {
        "edges.csv": edges("relation,x_index,y_index", "{r},{hi},{ti}"),
        "nodes.csv": "node_id,node_index,node_type,node_name\n"
        + "".join(f"{11 - i},{i},{KINDS[i]},{NAMES[i]}\n" for i in range(12)),
    },
    "arangodb": {
        "things.jsonl": jsonl(objects(NODES, '{"_key": "<i>", "_id": "t/<i>", "name": "<name>", "type": "<kind>"}')),
        "ties.jsonl": jsonl(objects(EDGES, '{"_key": "<n>", "_from": "t/<hi>", "_to": "t/<ti>", "type": "<r>"}')),
    },
    "gephi": {
        "x [Nodes].csv": nodes("Id,Label,timeset,category", "{i},{name},,{kind}"),
        "x [Edges].csv": edges("Source,Target,Type,Id,Label,timeset,Weight", "{hi},{ti},Directed,{n},{r},,1"),
    },
    "kinds under label": {
        "t.csv": edges("head_text,head_label,predicate,tail_text,tail_label", "{hname},{hkind},{r},{tname},{tkind}")
    },
    "stems of its own": {
        "t.csv": edges(
            "drug_id,drug_name,drug_type,relation,ill_id,ill_name,ill_type",
            "n{hi},{hname},{hkind},{r},n{ti},{tname},{tkind}",
        )
    },
    "spark folders": {
        "vertices/part-00000-ab-c000.snappy.parquet": JSON_NODES[:5],
        "vertices/part-00001-ab-c000.snappy.parquet": JSON_NODES[5:],
        "vertices/_SUCCESS": "",
        "links.csv/relation=eases/part-00000.csv": edges("src,dst", "{hi},{ti}", r="eases"),
        "links.csv/relation=spoils/part-00000.csv": edges("src,dst", "{hi},{ti}", r="spoils"),
    },
    "node-link": {"g.json": {"directed": True, "graph": {}, "nodes": JSON_NODES, "links": JSON_EDGES}},
    "node-link with keys": {
        "g.json": {"nodes": JSON_NODES, "edges": objects(EDGES, '{"source": <hi>, "target": <ti>, "key": "<r>"}')}
    },
    "d3": {"g.json": {"nodes": objects(NODES, '{"name": "<name>", "type": "<kind>"}'), "links": JSON_EDGES}},
    "cytoscape": {
        "g.cyjs": {"elements": {"nodes": [{"data": n} for n in JSON_NODES], "edges": [{"data": e} for e in JSON_EDGES]}}
    },
    "json graph format": {
        "g.json": {
            "graph": {
                "nodes": {n["i"]: {"label": n["name"], "metadata": {"type": n["kind"]}} for n in NODES},
                "edges": JSON_EDGES,
            }
        }
    },
    "obo graphs": {
        "g.json": {
            "graphs": [
                {
                    "id": "g",
                    "nodes": objects(NODES, '{"id": "n<i>", "lbl": "<name>", "type": "<kind>"}'),
                    "edges": objects(EDGES, '{"sub": "n<hi>", "pred": "<r>", "obj": "n<ti>"}'),
                }
            ]
        }
    },
}


@pytest.mark.parametrize("name", WITH_KINDS)
def test_nodes_and_edges(tmp_path, name):
    graph = load_graph(saved(tmp_path, WITH_KINDS[name]), holdout=0)
    assert by_name(graph) == FACTS and len(graph.entities) == 12
    kinds = {own or label: kind for label, own, kind in zip(graph.entities, graph.names, graph.kinds, strict=True)}
    assert kinds == dict(zip(NAMES, KINDS, strict=True))


ROWS = edges("", "{hname},{r},{tname}").splitlines(keepends=True)
PLAIN = {
    "a list under a key": {"g.json": {"version": 2, "triples": TRIPLES}},
    "a list for each document": {"g.jsonl": jsonl([{"text": "a", "triples": TRIPLES[:9]}, {"triples": TRIPLES[9:]}])},
    "parts": {"part-00000-ab.parquet": TRIPLES[:9], "part-00001-ab.parquet": TRIPLES[9:], "_SUCCESS": ""},
    "parts without a header": {"part-00000": "".join(ROWS[:23]), "part-00001": ROWS[23], "part-00002": ""},
    "a header in the first part": {"e_1.csv": "head,relation,tail\n" + "".join(ROWS[:9]), "e_2.csv": "".join(ROWS[9:])},
    "shards": {"data/train-00000-of-00002.parquet": TRIPLES[:9], "data/train-00001-of-00002.parquet": TRIPLES[9:]},
    "two files of triples": {"north.csv": "".join(ROWS[::2]), "south.csv": "".join(ROWS[1::2])},
    "a file for each relation": {f"{r}.csv": edges("from,to", "{hname},{tname}", r=r) for r in ("eases", "spoils")},
    "recbole": {
        "toy.kg": edges("head_id:token\trelation_id:token\ttail_id:token", "{hname}\t{r}\t{tname}"),
        "toy.link": nodes("item_id:token\tentity_id:token", "{i}\t{name}"),
    },
    "a half-empty relation column": {
        "e.csv": edges("subject,relation,predicate,object", "{hname},,{r},{tname}", r="eases")
        + edges("", "{hname},R1,{r},{tname}", r="spoils")
    },
    "a list for each column": {"g.json": {key: [row[key] for row in TRIPLES] for key in TRIPLES[0]}},
    "numbered cells for each column": {"g.json": {key: dict(enumerate(r[key] for r in TRIPLES)) for key in TRIPLES[0]}},
    "cypher": {"q.csv": edges("id(n),n.name,type(r),id(m),m.name", "{hi},{hname},{r},{ti},{tname}")},
    "nodes and links as entities": {
        "train.csv": edges("", "{hi},{r},{ti}"),
        "entities.json": {"nodes": JSON_NODES, "links": JSON_EDGES},
    },
    "a parent first": {"e.csv": edges("parent,relation,child", "{hname},{r},{tname}")},
    "ends in words of their own": {"e.csv": edges("entity,property,value,source", "{hname},{r},{tname},book {hown}")},
    "a key that a row lacks": {"g.json": [{"head": "ash", "relation": "eases"}, *TRIPLES]},
    "numbered ends": {"e.csv": edges("gene_a,gene_b,effect,score", "{hname},{tname},{r},0.{n}")},
    "names for ends": {
        "e.tsv": edges("node1\trelation\tnode2\tnode1;label\tnode2;label", "{hi}\t{r}\t{ti}\t{hname}\t{tname}")
    },
    "a copy in another format": {"edges.csv": "".join(ROWS), "schema.ttl": "<a> <b> <c> ."},
}


@pytest.mark.parametrize("name", PLAIN)
def test_edges_alone(tmp_path, name):
    graph = load_graph(saved(tmp_path, PLAIN[name]), holdout=0)
    assert by_name(graph) == FACTS and len(graph.entities) == 12


ONE_RELATION = {
    "two columns": {"e.tsv": edges("", "{hname}\t{tname}")},
    "two columns and spaces": {"e.txt": edges("% A graph of herbs\n% 24 12", "{hname} {tname}")},
    "snap": {"e.txt": edges("# Nodes: 12 Edges: 24\n# FromNodeId\tToNodeId", "{hname}\t{tname}")},
    "neighbours": {"g.json": {name: [tail for head, _, tail in sorted(FACTS) if head == name] for name in NAMES}},
    "a header": {"e.csv": edges("source;target", "{hname};{tname}")},
    "weights": {"e.csv": edges("Source,Target,Type,Weight", "{hname},{tname},Undirected,2")},
    "weights and no header": {"e.txt": edges("", "{hname} {tname} 0.{n}")},
    "sentences": {"e.csv": edges("node_1,node_2,edge", "{hname},{tname},{hname} often {r} {tname} at dusk")},
    "sentences as the relation": {"e.csv": edges("head,relation,tail", "{hname},{r} it on day {n},{tname}")},
    "sentences and no header": {"e.tsv": edges("", "{hname}\t{r} it on day {n}\t{tname}")},
    "graphrag": {
        "entities.parquet": objects(NODES, '{"id": "u<i>", "human_readable_id": <i>, "title": "<name>"}'),
        "relationships.parquet": objects(
            EDGES,
            '{"id": "v<n>", "human_readable_id": <n>, "source": "<hname>", "target": "<tname>", "weight": 1.0, '
            '"description": "<r>", "combined_degree": <n>, "text_unit_ids": ["t1", "t<hown>"]}',
        ),
        "communities.parquet": objects(NODES[:3], '{"id": "c<i>", "parent": -1, "children": [], "title": "C <i>"}'),
        "text_units.parquet": objects(NODES[:3], '{"id": "t<i>", "text": "On <name>", "entity_ids": ["u<i>"]}'),
        "layout.parquet": objects(NODES + NODES[:4], '{"id": "u<i>", "title": "<name>", "level": 2}'),
        "stats.json": {"seconds": 3},
    },
}


@pytest.mark.parametrize("name", ONE_RELATION)
def test_links_without_a_relation_have_one(tmp_path, name):
    graph = load_graph(saved(tmp_path, ONE_RELATION[name]), holdout=0)
    assert by_name(graph) == PAIRS and len(graph.entities) == 12
    assert "one relation, linked_to" in " ".join(graph.origin.notes)


def test_a_change_without_a_relation_needs_a_graph_with_one(tmp_path):
    saved(tmp_path, {"new.csv": "source,target\nash,bay\n"})
    assert labelled(load_changes(tmp_path, NAMES, ["eases"])) == {("ash", "eases", "bay")}
    with pytest.raises(UserError, match="Add a column that names the relation"):
        load_changes(tmp_path, NAMES, ["eases", "spoils"])


def test_a_change_may_be_nodes_and_edges_or_nodes_alone(tmp_path):
    change = load_changes(saved(tmp_path, {"things.csv": PLAIN_NODES}), ["n0"], ["eases"])
    assert change.names == NAMES and not len(change.triples)
    assert by_name(load_changes(saved(tmp_path, {"wiring.csv": PLAIN_EDGES}), ["n0"], ["eases"])) == FACTS


def test_tables_that_count_their_own_ids(tmp_path):
    files = {f"{kind}s.csv": nodes("id,name", "{own},{name}", kind=kind) for kind in ("herb", "ailment")}
    files["uses.csv"] = edges("herb_id,ailment_id,since", "{hown},{town},19{n}", r="eases")
    graph = load_graph(saved(tmp_path, files), holdout=0)
    assert by_name(graph) == {(h, "linked_to", t) for h, r, t in FACTS if r == "eases"}
    assert len(load_graph(tmp_path / "uses.csv").entities) == 12
    with pytest.raises(UserError, match="give the same ids to different things"):
        load_graph(saved(tmp_path, {"uses.csv": edges("source,target", "{hown},{town}", r="eases")}))
    typed = edges("source,target,type,source_type,target_type", "{hown},{town},{r},{hkind}s,{tkind}s")
    assert by_name(load_graph(saved(tmp_path, {"uses.csv": typed}))) == FACTS


def test_a_file_for_each_kind_and_for_each_relation(tmp_path):
    files = {f"{kind}_0_0.csv": nodes(f"id|{kind}Word", "{own}|{name}", kind=kind) for kind in ("herb", "ailment")}
    files["eases_0_0.csv"] = edges("Herb.id|Ailment.id", "{hown}|{town}", r="eases")
    files["herb_spoils_herb_0_0.csv"] = edges("from|to", "{hown}|{town}", hkind="herb", tkind="herb")
    graph = load_graph(saved(tmp_path, files), holdout=0)
    assert len(graph.entities) == 12 and len(graph.train) == 18
    assert {("herb:0", "eases", "ailment:0"), ("herb:0", "herb_spoils_herb", "herb:1")} <= labelled(graph)


def test_id_columns_of_two_things_hold_in_every_split_and_in_a_change(tmp_path):
    rows = "user_id,verb,item_id\n" + "".join(f"{user},likes,{item}\n" for user in range(3) for item in range(3))
    other = "user_id,verb,item_id\n1,likes,7\n"
    graph = load_graph(saved(tmp_path, {"train.csv": rows, "test.csv": other}), holdout=0)
    change = load_changes(tmp_path / "test.csv", graph.entities, graph.relations)
    assert len(graph.entities) == 7 and labelled(graph, "test") == labelled(change) == {("user:1", "likes", "item:7")}
    with pytest.raises(UserError, match="hold the same numbers"):
        load_graph(saved(tmp_path, {"train.csv": "user_id,friend_id\n1,2\n1,3\n2,3\n2,1\n"}) / "train.csv")
    assert len(load_graph(saved(tmp_path, {"train.csv": "a,rel,b\n1,r,1\n1,r,2\n"}) / "train.csv").entities) == 2


def test_a_node_without_edges_keeps_its_own_id_space(tmp_path):
    files = {
        "a.csv": ":ID(A),name\n1,ash\n2,bay\n3,cress\n",
        "b.csv": ":ID(B),name\n1,gout\n2,hives\n3,itch\n",
        "e.csv": ":START_ID(A),:END_ID(B),:TYPE\n1,2,eases\n",
    }
    graph = load_graph(saved(tmp_path, files), holdout=0)
    assert by_name(graph) == {("ash", "eases", "hives")} and len(set(graph.names)) == len(graph.entities) == 6


def test_the_id_column_of_a_given_table_is_the_one_that_the_edges_use(tmp_path):
    saved(tmp_path, WITH_KINDS["primekg whole"])
    assert by_name(load_graph(tmp_path / "edges.csv", entities=tmp_path / "nodes.csv")) == FACTS


def test_splits_under_keys_and_in_folders(tmp_path):
    parts = {"train/part-0.parquet": TRIPLES[4:], "test/a.parquet": TRIPLES[:2], "test/b.parquet": TRIPLES[2:4]}
    for name, files in {"keys": {"g.json": {"train": TRIPLES[4:], "test": TRIPLES[:4]}}, "folders": parts}.items():
        graph = load_graph(saved(tmp_path / name, files), holdout=0)
        assert labelled(graph) == FACTS and labelled(graph, "test") == {tuple(row.values()) for row in TRIPLES[:4]}


def test_sheets_of_nodes_and_edges(tmp_path):
    rows = [[line.split(",") for line in content.splitlines()] for content in (PLAIN_NODES, PLAIN_EDGES)]
    write_sheets(tmp_path / "g.xlsx", Elements=rows[0], Connections=rows[1])
    assert by_name(load_graph(tmp_path / "g.xlsx")) == FACTS


@pytest.mark.parametrize("suffix", ["graphml", "gexf", "xml"])
def test_graphml_and_gexf(tmp_path, suffix):
    written = networkx.MultiDiGraph()
    written.add_nodes_from((n["i"], {"label": n["name"], "kind": n["kind"], "mass": n["mass"]}) for n in NODES)
    written.add_edges_from((h, t, {"label": r}) for h, r, t in LINKS)
    generate = networkx.generate_gexf if suffix == "gexf" else networkx.generate_graphml
    content = "\n".join(generate(written)).replace('"directed"', '"undirected"')
    graph = load_graph(saved(tmp_path, {f"g.{suffix}": content}))
    assert by_name(graph) == FACTS and numbers(graph)["3"] == {"mass": 3.5} and set(graph.kinds) == set(KINDS)
    with pytest.raises(UserError, match="cannot be read as GraphML"):
        load_graph(saved(tmp_path, {f"g.{suffix}": content[:-9]}))


STATEMENTS = edges("", "<http://x.test/{hi}>\t<http://x.test/{r}>\t<http://x.test/{ti}>") + nodes(
    "",
    '<http://x.test/{i}>\t<http://www.w3.org/2000/01/rdf-schema#label>\t"{name}"@en\n'
    '<http://x.test/{i}>\t<http://x.test/mass>\t"{mass}"^^<http://www.w3.org/2001/XMLSchema#decimal>',
)


@pytest.mark.parametrize(
    "name", ["g.rdf", "g.owl", "rdf.xml", "g.jsonld", "jsonld.json", "ttl.owl", "q.tsv", "q.csv", "q.json", "q.xml"]
)
def test_rdf_in_every_syntax_and_the_results_of_queries(tmp_path, name):
    store = pyoxigraph.Store()
    store.load(STATEMENTS.replace("\n", " .\n"), pyoxigraph.RdfFormat.N_TRIPLES)
    stem, suffix = name.split(".")
    if stem == "q":
        style = getattr(pyoxigraph.QueryResultsFormat, suffix.upper())
        content = store.query("SELECT ?s ?p ?o { ?s ?p ?o }").serialize(format=style)
    else:
        syntax = pyoxigraph.RdfFormat.from_extension(suffix.replace("owl", "rdf") if stem == "g" else stem)
        content = store.dump(format=syntax, from_graph=pyoxigraph.DefaultGraph(), prefixes={"x": "http://x.test/"})
    graph = load_graph(saved(tmp_path, {name: content.decode()}))
    assert by_name(graph) == {(h, f"http://x.test/{r}", t) for h, r, t in FACTS} and len(graph.entities) == 12
    assert numbers(graph)["http://x.test/3"] == {"mass": 3.5}


def test_json_ld_fetches_no_context(tmp_path):
    person = {"name": "Ann", "@id": "ann", "knows": {"@id": "bob"}, "@context": "https://schema.org"}
    graph = load_graph(saved(tmp_path, {"g.jsonld": person}), holdout=0)
    assert by_name(graph) == {("Ann", "http://schema.org/knows", "bob")}
    with pytest.raises(UserError, match="is not fetched"):
        load_graph(saved(tmp_path, {"g.jsonld": person | {"@context": "https://x.test/context"}}))


@pytest.mark.parametrize(
    "pattern",
    [
        "Q{i}\tlabel\t'{name}'@en\nQ{i}\tlabel\t'x'@de\nQ{i}\tmass\t{mass}",
        'Q{i}\trdfs:label\t"{name}"\nQ{i}\tmass\t"{mass}"^^xsd:float',
        "Q{i}\tname\t{name}\nQ{i}\tmass\t{mass}",
    ],
)
def test_literals_among_the_edges(tmp_path, pattern):
    content = edges("node1\tlabel\tnode2", "Q{hi}\t{r}\tQ{ti}") + nodes("", pattern)
    graph = load_graph(saved(tmp_path, {"e.tsv": content}))
    assert by_name(graph) == FACTS and len(graph.entities) == 12 and numbers(graph)["Q3"] == {"mass": 3.5}


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": nodes("", "{name},size,{i}")},
        {"train.csv": nodes("", "{name},label,{kind}")},
        {"train.csv": nodes("", "{kind},code,{mass}")},
        {"train.csv": nodes("", "{name},size,{mass}"), "entities.csv": nodes("id", "{mass}")},
        {"train.csv": nodes("", "{name},size,{mass}"), "test.csv": "ash,size,1.5\n"},
    ],
)
def test_tails_that_only_look_like_literals_stay_entities(tmp_path, files):
    graph = load_graph(saved(tmp_path, files | {"train.csv": "".join(ROWS) + files["train.csv"]}), holdout=0)
    assert len(graph.train) == 36 and not numbers(graph) and not any(graph.names)


def test_a_few_incomplete_rows_are_left_out_and_many_are_refused(tmp_path):
    files = {"e-0.csv": "".join(ROWS), "e-1.csv": "ash,eases,bay\n,eases,bay\nash,,bay\n"}
    graph = load_graph(saved(tmp_path, files))
    assert labelled(graph) == FACTS | {("ash", "eases", "bay")}
    assert re.search(r"2 of 27 rows .* left out: \S*e-1.csv, line 2, \S*e-1.csv, line 3", " ".join(graph.origin.notes))
    with pytest.raises(UserError, match="e-1.csv, line 1: .* 9 of 33 rows"):
        load_graph(saved(tmp_path, {"e-1.csv": "ash,eases,\n" * 9}))


@pytest.mark.parametrize(
    ("content", "facts"),
    [
        (
            edges("source,colour,target,verb", "{hname},,{tname},{r}", r="eases")
            + edges("", "{hname},c{hown},{tname},{r}", r="spoils"),
            FACTS,
        ),
        (edges("source,target,verb,colour", "{hname},{tname},{r},c{hown}"), FACTS),
        (edges("", "{n},{r},{hname},{tname}"), FACTS),
        (edges("", "{hname},{tname},{hown}"), PAIRS),
        (edges("Source,Target,Label", "{hname},{tname},").replace(",\n", ",odd\n", 3), PAIRS),
    ],
)
def test_a_suggested_flag_gives_the_right_graph(tmp_path, content, facts):
    with pytest.raises(UserError, match="e.csv") as refusal:
        load_graph(saved(tmp_path, {"e.csv": content}))
    (flag,) = re.findall(r"--columns=(\S+)", str(refusal.value))
    assert labelled(load_graph(tmp_path, columns=flag)) == facts


def test_no_flag_is_suggested_for_rows_that_a_comma_has_shifted(tmp_path):
    with pytest.raises(UserError, match="line 25: 4 cells") as refusal:
        load_graph(saved(tmp_path, {"e.csv": "".join(ROWS) + "bay, sweet,eases,gout\n"}))
    assert "--columns" not in str(refusal.value)


@pytest.mark.parametrize(
    ("header", "pattern", "key"),
    [
        ("id,type,name", "n{i},{kind},{name}", "id"),
        ("id,type,parent", "n{i},{kind},n{own}", "id"),
        ("name,group,successor", "{name},{kind},ash", "name"),
        ("plant,family,habitat", "{name},{kind},place {own}", "plant"),
        ("plant,family,mass", "{name},{kind},{mass}", "plant"),
        ("Plant Name,Type 1,Type 2,Colour", "{name},{kind},herb,c{own}", "Plant Name"),
        ("#,Name,Type 1,Type 2,Attack", "{own},{name},{kind},herb,{i}", "Name"),
        ("id,title,start,end,type", "{i},{name},19{own},19{i},{kind}", "id"),
        ("event,from,to,kind", "{name},2020-01-1{own},2020-02-1{own},{kind}", "event"),
        ("sku,name,property,colour,size", "s{i},{name},{kind},red,{own}", "sku"),
        ("title,source,target,genre", "{name},book,{kind},g{own}", "title"),
        ("country,year,crop,yield", "{kind},200{own},c{own},{mass}", ""),
        ("Title,Genre,Director,Writer,Year", "film {own},{kind},p{own},p1,1999", ""),
    ],
)
def test_a_table_of_items_is_refused_with_its_id(tmp_path, header, pattern, key):
    saved(tmp_path, {"t.csv": nodes(header, pattern)})
    for data in (tmp_path, tmp_path / "t.csv"):
        with pytest.raises(UserError, match="t.csv .* a row for each item") as refusal:
            load_graph(data)
        (flag,) = re.findall(r"--id=('.*?'|\S*)", str(refusal.value))
        assert shlex.split(flag) == [key] * bool(key) and "--columns=" not in str(refusal.value)
    assert load_graph(tmp_path, id=key, holdout=0).trained.sum() > 12


def test_nodes_without_categories_get_no_flag_that_would_fail(tmp_path):
    with pytest.raises(UserError, match="Nodes need a table of edges") as refusal:
        load_graph(saved(tmp_path, {"t.csv": nodes("id,name,mass", "{i},{name},{mass}")}))
    assert "--id" not in str(refusal.value)


def test_figures_computed_from_the_edges_are_no_attributes(tmp_path):
    files = {"n.csv": nodes("id,mass,Degree,pageranks", "n{i},{mass},3,0.{i}"), "e.csv": PLAIN_EDGES}
    assert load_graph(saved(tmp_path, files)).attributes.names == ["mass"]


def test_a_relation_column_is_found_although_the_sample_has_one_value(tmp_path, monkeypatch):
    for module in ("formats.table", "triples.layout"):
        monkeypatch.setattr(f"mkge_jax.io.{module}.SAMPLE_ROWS", 10)
    files = {"e.csv": edges("source,target,verb,weight", "{hname},{tname},{r},1")}
    assert labelled(load_graph(saved(tmp_path, files))) == FACTS


def test_a_refusal_names_the_files(tmp_path):
    files = {"herbs.csv": PLAIN_NODES, "shops.csv": nodes("shop_id,name,town,size", "s{i},{name},t{own},{mass}")}
    with pytest.raises(UserError, match=r"herbs.csv, .*shops.csv holds edges.* --id=id,shop_id "):
        load_graph(saved(tmp_path / "a", files))
    with pytest.raises(UserError, match="It has entities.csv. Give --id=id "):
        load_graph(saved(tmp_path / "d", {"entities.csv": PLAIN_NODES}))
    with pytest.raises(UserError, match="It has graph.gml, notes.pdf"):
        load_graph(saved(tmp_path / "b", {"graph.gml": "graph []", "notes.pdf": ""}))
    with pytest.raises(UserError, match="nodes.csv describes no entity"):
        load_graph(saved(tmp_path / "c", {"nodes.csv": nodes("id,mass", "{i},{mass}"), "edges.csv": PLAIN_EDGES}))


def test_a_first_row_that_may_be_a_header_gets_a_note(tmp_path):
    graph = load_graph(saved(tmp_path, {"e.csv": "Kopf,Art,Ziel\n" + "".join(ROWS[12:])}))
    assert "was read as a triple" in graph.origin.notes[0]
