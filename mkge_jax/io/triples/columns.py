"""Which columns of a table hold the head, the relation and the tail."""

import itertools
from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, contents, tables
from mkge_jax.io.formats.table import Table
from mkge_jax.io.triples import names, truth
from mkge_jax.io.triples.names import WORDS

ROLES = ("head", "relation", "tail")
MARKERS = {"directed", "undirected", "mutual", "node", "edge", "relationship", "relation", "entity", "nodes", "edges"}
"""What Gephi, Neo4j and others write under `type`. It says what the row is, and nothing about the graph."""

Ends = tuple[int, int]


class Order(NamedTuple):
    """The column of each part of a triple. Without one for the relation, all links have the same."""

    head: int
    relation: int | None
    tail: int

    @property
    def used(self) -> list[int]:
        return [column for column in self if column is not None]

    def __str__(self) -> str:
        roles = dict(zip(self, ROLES, strict=True))
        return ",".join(roles.get(column, "_") for column in range(max(self.used) + 1))


class Flag(NamedTuple):
    """What `--columns` says: the order, how many columns it names, and which tells true rows from false."""

    order: Order
    width: int
    truth: int | None


def from_flag(text: str) -> Flag:
    """Parses `head,tail,relation`. `_` stands for a column to pass over, and `truth` for one of true and false."""
    cells = [cell.strip() for cell in text.split(",")]
    roles = tables.header_roles(cells, WORDS | {"truth": ["truth"]})
    if not roles.keys() >= {"head", "tail"} or sum(cell != "_" for cell in cells) != len(roles):
        raise UserError(f"--columns={text} must name head and tail once each, relation at most once, and others as _.")
    return Flag(Order(roles["head"], roles.get("relation"), roles["tail"]), len(cells), roles.get("truth"))


def named_ends(table: Table) -> Ends | None:
    """The ends that the header names, if the values allow it: `start` and `end` may as well be dates."""
    header, sample = table.names or [], table.sample()
    roles = tables.header_roles(header, WORDS)
    has_relation = any(tables.plain_name(title) in names.RELATION_WORDS for title in header)
    for head, tail, is_sure in names.pairs(header):
        if not (ends := _id_columns(sample, head, tail)):
            continue
        if is_sure and has_relation:
            return ends
        is_linked, is_numeric = contents.are_linked(sample, *ends), contents.are_numbers(sample, ends[0])
        if any(contents.are_measures(sample, end) for end in ends[: 1 if "relation" in roles else 2]):
            continue
        if is_numeric and not is_sure and len(header) > 4 and ends[0] != roles.get("head"):
            continue  # Such as `source_count` and `target_count`.
        has_items = has_own_names(sample.select(sample.filled(ends[0])))
        if has_items and not (is_sure and (is_linked or "" not in head)):
            continue
        if is_sure or "relation" in roles or len(relation_choices(sample, ends)) <= 1 or is_linked and not is_numeric:
            return ends
    # Ends in other words count if they are the only two ids, and both repeat, or else beside a relation.
    if "relation" not in roles or not has_relation and len(roles) < 3:
        ids = [own["id"] for own in names.things(header).values() if "id" in own]
        if len(ids) != 2 or has_own_names(sample) or max(contents.variety(sample, column) for column in ids) > 0.9:
            return None
        return (ids[0], ids[1]) if len(relation_choices(sample, (ids[0], ids[1]))) <= 1 else None
    others = [own for own in names.things(header).items() if own[0] and roles["relation"] not in own[1].values()]
    for own in reversed(others[:]):
        if len(others) > 2 and all(_is_about_links(sample, column) for column in own[1].values()):
            others.remove(own)
    if len(others) > 2 and roles["relation"] == 1 and not has_own_names(sample) and contents.variety(sample, 0) < 1:
        others = others[:2]
    if len(others) != 2 or not (ends := _id_columns(sample, others[0][1], others[1][1])):
        return None
    if tables.plain_name(header[ends[0]]) == "id" and has_own_names(sample):
        return None
    return (ends[1], ends[0]) if roles.get("head") == ends[1] or roles.get("tail") == ends[0] else ends


def has_own_names(table: Table) -> bool:
    """Whether the rows have names, as items do and links do not."""
    column = tables.header_roles(table.names or [], {"name": ["name", "title", "nodename", "entityname"]}).get("name")
    return column is not None and contents.variety(table, column) > 0.8


def _id_columns(sample: Table, head: names.Thing, tail: names.Thing) -> Ends | None:
    """Of the columns about each end, the one that tells most entities apart. With kinds, an id need not do so alone."""
    heads, tails = ([e for e in ("", *names.ID_ENDINGS, *names.NAME_ENDINGS) if e in own] for own in (head, tail))
    choices = [(head[ending], tail[ending]) for ending in heads if ending in tails]
    if len(choices) < 2:
        return choices[0] if choices else (head[heads[0]], tail[tails[0]]) if heads and tails else None
    counts = [len(sample.distinct(a) | sample.distinct(b)) for a, b in choices]
    enough = max(counts) / 2 if head.keys() & names.KIND_ENDINGS else max(counts)
    return next(ends for ends, count in zip(choices, counts, strict=True) if count >= enough)


def about_end(table: Table, end: int) -> dict[str, int]:
    """The columns that give the `kind`, `name` and `description` of an end: those with its stem."""
    if not table.names or end >= len(table.names):
        return {}
    thing = names.things(table.names)[names.stem_and_ending(table.names[end])[0]]
    found: dict[str, int] = {}
    for ending in (*names.KIND_ENDINGS, *names.NAME_ENDINGS, "", "description"):
        if (column := thing.get(ending, end)) != end:
            has_few = 2 * contents.variety(table, column) <= contents.variety(table, end)
            if ending in names.KIND_ENDINGS or ending == "label" and has_few:
                found.setdefault("kind", column)
            elif ending or not has_few:
                found.setdefault(ending if ending == "description" else "name", column)
    return found


def relation_choices(table: Table, ends: Ends) -> list[int]:
    """The best column that is named like a relation, or else all those whose values could be relations."""
    header, sample = table.names or [], table.sample()
    plain = list(map(tables.plain_name, header))
    stems = [names.stem_and_ending(title)[0] for title in header]
    free = [column for column, stem in enumerate(stems) if stem not in [stems[end] for end in ends]]
    cells = {column: {cell.lower() for cell in contents.examples(sample, column)} for column in free}
    free = [c for c in free if not len(sample) or not cells[c] <= MARKERS and not contents.are_sentences(sample, c)]

    def is_spare(column: int, variety: float = 0.9) -> bool:
        """Whether a column is about each single link."""
        is_truth = cells[column] <= truth.WORDS and plain[column] in truth.NAMES and column > max(ends)
        return len(sample) > 0 and is_truth or len(sample) > 10 and contents.variety(sample, column) > variety

    named = [plain.index(word) for word in WORDS["relation"] if word in plain and plain.index(word) in free]
    named = [column for column in named if plain[column] not in ("label", "edgeid") or not is_spare(column)]
    if named:
        return [min(named, key=lambda column: (is_spare(column), -sample.filled(column).sum()))]
    return [
        column
        for column in free
        if plain[column] not in (*names.MEASURES, *names.NODE_WORDS["description"])
        and (plain[column] == "key" or not attributes.is_identifier(header[column]))
        and not (is_spare(column, 0.5) or contents.are_numbers(sample, column) or cells[column] <= truth.WORDS)
        and (len(cells[column]) > 1 or len(header) == 3 or len(sample) == 1)
    ]


def from_known(labels: Mapping[int, set[str]], entities: Container[str], relations: Container[str]) -> Order | None:
    """The order of rows that add to a graph, from where its entities and relations turn up.

    Args:
        labels: what occurs in each column that is in use.
    """
    as_relation = {c: sum(label in relations for label in own) / len(own) for c, own in labels.items()}
    with_entities = [c for c, own in labels.items() if any(label in entities for label in own)]
    best = [c for c in labels if as_relation[c] == max(as_relation.values())]
    if len(best) > 1:
        best = [c for c in best if c not in with_entities]
    if len(labels) == 3 and len(best) > 1 and list(labels)[1] in best:
        best = [list(labels)[1]]  # Nothing speaks against the usual order.
    if len(best) != 1:
        return None
    ends = [c for c in (labels if len(labels) == 3 else with_entities) if c != best[0]]
    neighbours = [best[0] - 1, best[0] + 1]
    if set(ends) <= set(neighbours) <= labels.keys():
        ends = neighbours
    return Order(ends[0], best[0], ends[1]) if len(ends) == 2 else None


def from_content(table: Table, labels: Mapping[int, set[str]], relations: Collection[str]) -> tuple[Order, str] | None:
    """The order and the reason for it, or None unless the rows leave no doubt. Head precedes tail.

    Args:
        labels: what occurs in each column that is in use.
        relations: the data's own list of relations.
    """
    used = list(labels)

    def overlap(a: int, b: int) -> float:
        return contents.overlap(labels[a], labels[b])

    listed = [column for column in used if labels[column].issubset(relations)]
    rest = [c for c in used if c in listed or not (contents.are_measures(table, c) or contents.are_sentences(table, c))]
    if len(rest) == 2 and (len(used) == 2 or overlap(*rest) > 0.1):
        return Order(rest[0], None, rest[1]), "its contents"
    if len(used) != 3:
        # With columns to spare, only head, relation, tail side by side is beyond doubt.
        linked = [(a, b) for a, b in itertools.combinations(used, 2) if overlap(a, b) > 0.1]
        if len(linked) != 1:
            second_is_listed = len(used) > 3 and [column for column in listed if column in used[:3]] == [used[1]]
            return (Order(*used[:3]), "the relation list") if second_is_listed else None
        head, tail = linked[0]
        if len(listed) == 1 and listed[0] not in (head, tail):
            return Order(head, listed[0], tail), "the relation list"
        return (Order(head, head + 1, tail), "its contents") if tail - head == 2 else None

    def is_clearly_relation(column: int) -> bool:
        a, b = (other for other in used if other != column)
        times_fewer = min(len(labels[a]), len(labels[b])) / len(labels[column])
        others_are_alike = overlap(a, b) > 2 * max(overlap(column, a), overlap(column, b))
        # Few values alone are not enough away from the middle: a tail such as yes or no has few too.
        return (times_fewer >= 1 and others_are_alike) or (times_fewer >= 1.5 and column == used[1])

    clear = [column for column in used if is_clearly_relation(column)]
    for candidates, reason in ((listed, "the relation list"), (clear, "its contents")):
        if len(candidates) == 1:
            head, tail = (column for column in used if column != candidates[0])
            return Order(head, candidates[0], tail), reason
    return None


def in_use(table: Table, truth_column: int | None = None) -> dict[int, set[str]]:
    """What occurs in each column that could be a part of a triple."""
    sample = table.sample()
    places = [c for c in range(sample.usual_width) if c != truth_column and not _is_about_links(sample, c)]
    return {column: own for column in places if (own := sample.distinct(column))}


def _is_about_links(table: Table, column: int) -> bool:
    """Whether a column holds weights, times or the rows' own ids, by its name and by its values."""
    if column >= len(header := table.names or []) or (name := tables.plain_name(header[column])) not in names.MEASURES:
        return False
    return contents.variety(table, column) == 1 if name in ("id", "") else contents.are_numbers(table, column)
