"""Reading the labels of an update as `predict` reads them: as ids, or else as names."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import renumbering, triples
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.labels import Labels, plain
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
    ):
        self._present = set(ids)
        gone = {label: name for label, name in (removed or {}).items() if label not in self._present}
        self._ids, self._kinds = [*ids, *gone], dict(zip(ids, kinds, strict=False))
        self._names = [*names, *gone.values()] if names else []
        remarks = [""] * len(ids) + ["(removed)"] * len(gone) if gone else []
        self._labels = Labels(noun, self._ids, self._names, remarks)

    def _one(self, label: str, matches: Sequence[int]) -> str | None:
        found = {self._ids[match] for match in matches} & self._present
        if len(found) > 1:
            self._labels.find(label)  # Lists them.
        return found.pop() if found else None

    def existing(self, label: str, where: str) -> str | None:
        """The id for a withdrawal or a removal, which creates nothing. None if the entity was removed earlier."""
        try:
            return self._one(label, self._labels.matches(label) or [self._labels.find(label)])
        except UserError as error:
            raise UserError(f"{where}: {error}\nNothing was changed.") from None

    def stated(self, label: str, kind: str = "") -> str:
        """The id for a label in a new fact. One that matches nothing is a new id."""
        matches = self._labels.matches(label)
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
    count, places = len(changes.entities), changes.origin.places
    kinds = changes.kinds or [""] * count
    false = np.concatenate([graph_changes.NO_TRIPLES, *changes.false_triples.values()])
    is_only_false = triples.occurring(false, count) & ~triples.occurring(changes.triples, count)

    finder, described = _Finder("entity", graph.entities, graph.names, graph.kinds, graph.removed), {}
    for number, (label, name) in enumerate(zip(changes.entities, changes.names, strict=True)):
        if name or changes.descriptions[number]:
            described[number] = finder.described(label, name)
    if described:  # The update's own rows may use the names that it gives.
        ids, names = [*graph.entities, *described.values()], [*graph.names, *(changes.names[n] for n in described)]
        finder = _Finder("entity", ids, names, graph.kinds, graph.removed)

    def entity(number: int, label: str) -> str | None:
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
    removed = [finder.existing(label, places.get(label, "Among the removed")) for label in changes.removed]
    pairs = zip([*changes.entities, *changes.relations, *changes.removed], entities + relations + removed, strict=True)
    if renamed := [f"{label!r} as {found}" for label, found in pairs if found not in (None, label)]:
        log.info("Read %s.", some(renamed))

    leaving = dict.fromkeys(filter(None, removed), "")
    if both := [label for number, label in enumerate(entities) if label in leaving and not is_only_false[number]]:
        raise UserError(f"{both[0]!r} is removed, and also has new facts or a description. Keep one of the two.")
    changes = renumbering.relabelled(changes, [None if label in leaving else label for label in entities], relations)
    return graph_changes.consistent(dataclasses.replace(changes, removed=leaving))
