"""Reading the labels of an update as `predict` reads them: as ids, or else as names."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import merging, numbers, renumbering, triples
from mkge_jax.graph.graph import Graph, Merge
from mkge_jax.graph.labels import Alias, Labels, canonical, plain
from mkge_jax.progress import log, some


class _Finder:
    """Looks up labels among the entities, or the relations, that there are and that an update has removed."""

    def __init__(
        self,
        noun: str,
        ids: Sequence[str],
        names: Sequence[str] = (),
        kinds: Sequence[str] = (),
        removed: Mapping[str, str] | None = None,
        aliases: Mapping[str, Alias] | None = None,
    ):
        self._present = set(ids)
        gone = {label: name for label, name in (removed or {}).items() if label not in self._present}
        gone = {label: name for label, name in gone.items() if label not in (aliases or ())}
        self._ids, self._kinds = [*ids, *gone], dict(zip(ids, kinds, strict=False))
        self._names = [*names, *gone.values()] if names else []
        remarks = [""] * len(ids) + ["(removed)"] * len(gone) if gone else []
        self._labels = Labels(noun, self._ids, self._names, remarks, aliases)

    def _matches(self, label: str) -> list[int]:
        """Our own CSV files put an apostrophe before an id that a spreadsheet would take for a number or formula."""
        is_guarded = label not in self._labels and re.match(r"'[\s=+\-@.\d]", label) and label[1:] in self._labels
        return self._labels.matches(label[1:] if is_guarded else label)

    def _one(self, label: str, matches: Sequence[int]) -> str | None:
        found = {self._ids[match] for match in matches} & self._present
        if len(found) > 1:
            self._labels.find(label)  # Lists them.
        return found.pop() if found else None

    def existing(self, label: str, where: str) -> str | None:
        """The id for a withdrawal, removal or merge, which creates nothing. None if it was removed earlier."""
        try:
            return self._one(label, self._matches(label) or [self._labels.find(label)])
        except UserError as error:
            raise UserError(f"{where}: {error}\nNothing was changed.") from None

    def stated(self, label: str, kind: str = "") -> str:
        """The id for a label in a new fact. One that matches nothing is a new id."""
        matches = self._matches(label)
        if label not in self._labels:
            matches = [m for m in matches if not self._is_other(self._ids[m], label, kind)]
        return self._one(label, matches) or label

    def _is_other(self, match: str, label: str, kind: str) -> bool:
        """The company Apple is not the fruit, and codes such as `/m/0_x` and `/m/0__x` are two ids."""
        is_other_code = len(match) != len(label) and plain(match) == plain(label) and any(map(str.isdecimal, label))
        return is_other_code or bool(kind) and self._kinds.get(match, "") not in ("", kind)

    def described(self, label: str, name: str) -> str:
        """The id for a row of a table of entities. It is a new id, unless it is a whole name and gives no other."""
        if label in self._labels:
            return self.stated(label)
        if name and plain(name) != plain(label):
            return label
        matches = [match for match in self._labels.matches(label) if plain(self._names[match]) == plain(label)]
        return self._one(label, matches) or label


def resolved(changes: Graph, graph: Graph) -> Graph:
    """The changes with the graph's ids in place of names. What mentions an entity removed earlier is done already."""
    changes, withdrawn_numbers = numbers.separated(changes, graph)
    count, places = len(changes.entities), changes.origin.places
    kinds = changes.kinds or [""] * count
    false = np.concatenate([graph_changes.NO_TRIPLES, *changes.false_triples.values()])
    is_only_false = triples.occurring(false, count) & ~triples.occurring(changes.triples, count)

    old_ids = {canonical(old): old for old in graph.aliases}
    finder, described = _Finder("entity", graph.entities, graph.names, graph.kinds, graph.removed, graph.aliases), {}
    for number, (label, name) in enumerate(zip(changes.entities, changes.names, strict=True)):
        if name or changes.descriptions[number]:
            described[number] = finder.described(label, name)
    if described:  # The update's own rows may use the names that it gives.
        ids, names = [*graph.entities, *described.values()], [*graph.names, *(changes.names[n] for n in described)]
        finder = _Finder("entity", ids, names, graph.kinds, graph.removed, graph.aliases)

    def entity(number: int, label: str) -> str | None:
        if canonical(label) in old_ids:  # `_with_merges` follows it.
            return old_ids[canonical(label)]
        if number in described:
            return described[number]
        if is_only_false[number]:
            return finder.existing(label, places.get(label, "In a withdrawn row"))
        return finder.stated(label, kinds[number])

    relation_finder, only_false = _Finder("relation", graph.relations), set(false[:, 1]) - set(changes.triples[:, 1])
    entities = [entity(number, label) for number, label in enumerate(changes.entities)]
    relations = [
        relation_finder.existing(label, places.get(label, "In a withdrawn row"))
        if number in only_false
        else relation_finder.stated(label)
        for number, label in enumerate(changes.relations)
    ]
    if old := next((label for label in changes.removed if canonical(label) in old_ids), None):
        into = graph.aliases[old_ids[canonical(old)]].into
        raise UserError(
            f"{places.get(old, 'Among the removed')}: {old!r} has been merged into {into!r}. To remove that "
            "entity with all its facts, give its present id.\nNothing was changed."
        )
    removed = [finder.existing(label, places.get(label, "Among the removed")) for label in changes.removed]
    pairs = zip([*changes.entities, *changes.relations, *changes.removed], entities + relations + removed, strict=True)
    if renamed := [f"{label!r} as {found}" for label, found in pairs if found not in (None, label)]:
        log.info("Read %s.", some(renamed))

    leaving = dict.fromkeys(filter(None, removed), "")
    going = leaving.keys() | {old for old, alias in graph.aliases.items() if alias.into in leaving}
    is_leaving = [label in going for label in entities]
    if both := [label for number, label in enumerate(entities) if is_leaving[number] and not is_only_false[number]]:
        raise UserError(f"{both[0]!r} is removed, and also has new facts or a description. Keep one of the two.")
    staying = [None if leaves else label for label, leaves in zip(entities, is_leaving, strict=True)]
    changes = dataclasses.replace(renumbering.relabelled(changes, staying, relations), removed=leaving)
    owners = [finder.existing(row.id, places.get(row.id, "In a withdrawn row")) for row in withdrawn_numbers]
    withdrawn_numbers = [row._replace(id=label) for row, label in zip(withdrawn_numbers, owners, strict=True) if label]
    changes = dataclasses.replace(changes, withdrawn_numbers=withdrawn_numbers)
    return _with_merges(graph_changes.consistent(changes), graph, finder)


def _with_merges(changes: Graph, graph: Graph, finder: _Finder) -> Graph:
    """The changes with their `aliases`, and with no id that they, or earlier ones, merge away."""
    rows, brought = [], set(changes.entities) - graph.aliases.keys()
    given = [*changes.merges, *(Merge(old, alias.into) for old, alias in changes.aliases.items())]
    for row in given:
        label, into = (own if own in brought else finder.existing(own, row.where) for own in (row.id, row.into))
        if label is None:
            continue
        if into is None or label in changes.removed or into in changes.removed:
            raise UserError(
                f"{row.where}: {row.id if label in changes.removed else row.into!r} is removed, and so cannot be part "
                "of a merge.\nNothing was changed."
            )
        rows.append(Merge(label, into, row.where))
    aliases = merging.aliases(rows)
    changes = dataclasses.replace(changes, aliases=graph.aliases, merges=())
    if not aliases and not graph.aliases:
        return changes
    every = {old: aliases.get(alias.into, alias) for old, alias in graph.aliases.items()} | aliases
    if "train" in changes.false_triples:
        # What is withdrawn from an entity that this update merges away, now or when it first ran, stays for the other.
        listed, withdrawn = aliases.keys() | {row.id for row in given} & every.keys(), changes.false_triples["train"]
        entity, relation = renumbering.between(changes, dataclasses.replace(graph, aliases=every))
        ends = np.stack([entity[withdrawn[:, 0]], relation[withdrawn[:, 1]], entity[withdrawn[:, 2]]], 1)
        stays = np.array([label in listed for label in changes.entities])[withdrawn[:, ::2]].any(1) & (ends >= 0).all(1)
        stays[stays] = triples.contains(graph.triples, ends[stays])
        changes = dataclasses.replace(changes, false_triples={"train": withdrawn[~stays]})
    # An entity keeps its name whatever a row under one of its old ids calls it.
    named = {label for label, name in zip(graph.entities, graph.names, strict=True) if name}
    pairs = zip(changes.entities, changes.names, strict=True)
    names = ["" if label in every and every[label].into in named else name for label, name in pairs]
    return dataclasses.replace(merging.joined(dataclasses.replace(changes, names=names), every), aliases=aliases)
