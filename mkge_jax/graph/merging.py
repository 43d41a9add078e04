"""Making two entities one. The id that leaves becomes an alias of the one that stays."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import renumbering, triples
from mkge_jax.graph.graph import SPLITS, Attributes, Graph, Merge
from mkge_jax.graph.labels import Alias, Index


def _last(following: Mapping[str, str], label: str) -> str:
    while label in following:
        label = following[label]
    return label


def _linked(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Pointers by which `_last` leads all the ids that the pairs connect to one of them."""
    following: dict[str, str] = {}
    for pair in pairs:
        first, second = (_last(following, label) for label in pair)
        if first != second:
            following[first] = second
        following |= {label: second for label in pair if label != second}  # Keeps the ways short.
    return following


def aliases(merges: Iterable[Merge]) -> dict[str, Alias]:
    """Ids that rows connect become one: the first `into` among them that is not itself merged away."""
    rows = [row for row in merges if row.id != row.into]
    following, names = _linked((row.id, row.into) for row in rows), {row.id: row.name for row in rows}
    staying = {_last(following, row.into): row.into for row in reversed(rows) if row.into not in names}
    found: dict[str, Alias] = {}
    for row in rows:
        if (into := staying.get(_last(following, row.id))) is None:
            raise UserError(
                f"{row.where}: merging {row.id!r} into {row.into!r} leads round in a circle, so no id would stay. "
                "Take out the row whose id is to stay."
            )
        found |= {label: Alias(into, names.get(label, "")) for label in (row.id, row.into) if label != into}
    return found


def joined(graph: Graph, merged: Mapping[str, Alias]) -> Graph:
    """The graph after these merges. An entity that stays keeps its place, and one that is new to the graph comes last.

    It gets its aliases' facts, and whatever name, description, kind, number or features it lacks.
    """
    if not merged:
        return graph
    index, every = Index(graph.entities), [*graph.aliases.items(), *merged.items()]

    def spelled(label: str) -> str:
        return graph.entities[index[label]] if label in index else label

    following = _linked((spelled(old), spelled(alias.into)) for old, alias in every)
    names = {old: alias.name for old, alias in every if alias.name}
    names |= {old: graph.names[index[old]] for old in following if old in index and graph.names[index[old]]}
    record = {old: Alias(_last(following, old), names.get(old, "")) for old in following}
    leaves = np.array([label in record for label in graph.entities], bool)
    labels = [record[label].into if label in record else label for label in graph.entities]
    ids = list(dict.fromkeys(labels[entity] for entity in leaves.argsort(kind="stable").tolist()))
    entity, relation = renumbering.places(labels, ids), np.arange(len(graph.relations))
    result = renumbering.renumbered(graph, ids, entity, graph.relations, relation, (~leaves).argsort(kind="stable"))
    splits, false = _joined_triples(graph, entity, leaves)
    return dataclasses.replace(
        result, train=splits["train"], valid=splits["valid"], test=splits["test"], false_triples=false, aliases=record
    )


def _joined_triples(
    graph: Graph, entity: np.ndarray, leaves: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The facts and the false triples by split, each once, and without those between an entity and its own alias.

    A fact that two splits now share stays in the earlier one, since a model has learned it there. Where one entity
    has a fact that is withdrawn from the other, the word of the one that stays counts.
    """
    relation, nothing = np.arange(len(graph.relations)), graph.train[:0]

    def moved(rows: np.ndarray) -> np.ndarray:
        is_new_loop = (entity[rows[:, 0]] == entity[rows[:, 2]]) & (rows[:, 0] != rows[:, 2])
        return triples.distinct(renumbering.mapped(rows[~is_new_loop], entity, relation))

    withdrawn = graph.false_triples.get("train", nothing)
    taken, splits = [moved(withdrawn[~leaves[withdrawn[:, ::2]].any(1)])], {}
    for split in SPLITS:
        rows = moved(getattr(graph, split))
        splits[split] = rows[~triples.contains(np.concatenate(taken), rows)]
        taken.append(splits[split])
    facts, false = np.concatenate(taken[1:]), {split: moved(rows) for split, rows in graph.false_triples.items()}
    false = {split: rows[~triples.contains(facts, rows)] for split, rows in false.items()}
    return splits, {split: rows for split, rows in false.items() if len(rows)}


def gains(before: Graph, after: Graph, heirs: np.ndarray) -> Graph:
    """As an update, the texts, kinds and numbers that the entities `heirs` have in `after` and had not `before`."""
    labels, nothing = [after.entities[heir] for heir in heirs.tolist()], after.train[:0]
    pairs = list(zip(renumbering.places(labels, before.entities).tolist(), heirs.tolist(), strict=True))

    def column(name: str) -> list[str]:
        old, new = getattr(before, name), getattr(after, name)
        return ["" if not new or old and was >= 0 and old[was] == new[now] else new[now] for was, now in pairs]

    old, new, kinds = before.attributes.by_entity(), after.attributes.by_entity(), column("kinds")
    numbers = {place: new[now] for place, (was, now) in enumerate(pairs) if now in new and new[now] != old.get(was)}
    return Graph(
        labels,
        [],
        nothing,
        nothing,
        nothing,
        column("names"),
        column("descriptions"),
        kinds=kinds if any(kinds) else (),
        attributes=Attributes.of(numbers),
    )
