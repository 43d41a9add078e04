"""What the names in a header say. A name is a stem and an ending: `source_id` and `source_type` are about one thing."""

import re
from collections.abc import Iterator, Sequence

from mkge_jax.io import tables

Thing = dict[str, int]
"""The columns that share a stem, by their endings."""

ID_ENDINGS = ("id", "entityid", "nodeid", "uri", "iri", "key", "index", "idx", "entity", "node", "vertex")
NAME_ENDINGS = ("name", "label", "title", "text", "mention")
KIND_ENDINGS = ("type", "kind", "nodetype", "entitytype", "class", "category", "labels")
_ENDING = "|".join((*ID_ENDINGS, *NAME_ENDINGS, *KIND_ENDINGS, "description"))
_SURE_ENDS = (
    ("head", "tail"),
    ("subject subj sub", "object obj"),
    ("lhs", "rhs"),
    ("node1 entity1 e1 id1", "node2 entity2 e2 id2"),
    ("source src", "target destination dst dest tgt"),
    ("h", "t"),
    ("s", "o"),
)
_ENDS = (*_SURE_ENDS, ("from", "to"), ("start", "end"), ("x", "y"), ("1", "2"), ("a", "b"))
"""Stems of the two ends that go together. The last ones also name dates, coordinates and the like."""


def _end_names(side: int) -> list[str]:
    stems = [stem for pair in _ENDS[:-2] for stem in pair[side].split()]
    found = [stem + ending for stem in stems for ending in ("", *ID_ENDINGS, "name", "label")]
    found += [start + stem for stem in stems for start in ("id", "node", "entity")]
    return [name for name in found if name not in ("x", "y")]


def _relation_names(stems: str, endings: str = "id name label type uri iri") -> list[str]:
    return [stem + ending for stem in stems.split() for ending in ("", *endings.split())]


RELATION_WORDS = [
    *_relation_names("predicate relation relationship rel pred prop property attribute"),
    *_relation_names("edge", "name label type"),
    "metaedge",
    "etype",
]
"""Names that hardly any fact has as a label, unlike the rest of `WORDS["relation"]`."""
WORDS = {
    "head": _end_names(0),
    "relation": [*RELATION_WORDS, *_relation_names("link r p"), "type", "label", "kind", "interaction", "edgeid"],
    "tail": _end_names(1),
}
NODE_WORDS = {
    "id": ["id", "entityid", "entity", "identifier", "uri", "iri", "wnid", "sku", "key", "nodeid", "node", "vertex"],
    "name": ["name", "entityname", "nodename", "title", "label", "lbl", "displayname"],
    "description": ["description", "text", "gloss", "definition", "desc", "abstract", "summary"],
    "image": ["image", "images", "imagepath", "imagefile", "picture", "pictures", "photo"],
    "kind": ["kind", "type", "entitytype", "nodetype", "labels", "category"],
}
NODE_TABLES = ("nodes", "vertices", "entities")
MEASURES = ("weight", "score", "value", "count", "rating", "confidence", "time", "timestamp", "date", "id", "")
"""Names of columns that say something about a link, and are neither an end nor the relation."""


def stem_and_ending(title: str) -> tuple[str, str]:
    name = tables.plain_name(title)
    name = re.sub(
        r"^(id|node|entity)(head|tail|subject|object|source|target|src|dst|from|to|start|end)$", r"\2\1", name
    )
    name = re.sub(r"^(name|type|label)([12])$", r"entity\2\1", name)
    match = re.fullmatch(rf"(.+?)({_ENDING})?", name)
    return (match[1], match[2] or "") if match else ("", "")


def things(header: Sequence[str]) -> dict[str, Thing]:
    found: dict[str, Thing] = {}
    for column, (stem, ending) in enumerate(map(stem_and_ending, header)):
        found.setdefault(stem, {}).setdefault(ending, column)
    return found


def pairs(header: Sequence[str]) -> Iterator[tuple[Thing, Thing, bool]]:
    """Things that may be the head and the tail, the likeliest first, and whether their names can mean little else."""
    found = things(header)
    stems = [(a, b, pair in _SURE_ENDS) for pair in _ENDS for a in pair[0].split() for b in pair[1].split()]
    for a, b, is_sure in stems:
        if a in found and b in found and (a.isalpha() or is_sure) and (len(a) > 1 or is_sure or "" not in found[a]):
            yield found[a], found[b], is_sure or not found[a].keys().isdisjoint(ID_ENDINGS)
    if len(family := [thing for stem, thing in found.items() if stem in ("parent", "child")]) == 2:
        yield family[0], family[1], False
    for a, b, _ in stems:  # As in `start_station` and `end_station`, or `gene_a` and `gene_b`.
        for stem in found:
            twin = b + stem[len(a) :] if stem.startswith(a) and len(a) > 1 else stem.removesuffix(a) + b
            if (
                stem != a
                and not stem.isdecimal()
                and twin in found
                and (stem.endswith(a) or stem.startswith(a) and len(a) > 1)
            ):
                yield found[stem], found[twin], False


def space(title: str) -> str:
    """The set of ids that Neo4j names in `:START_ID(Person)`."""
    match = re.search(r":(?:START_|END_)?ID\((.+?)\)", title)
    return match[1] if match else ""
