"""Joining labelled triples, descriptions, attributes and pictures into a `Graph`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import merging, notes, splits, triples
from mkge_jax.graph.graph import SPLITS, Attributes, Entity, Graph, Picture
from mkge_jax.graph.labels import Index, canonical
from mkge_jax.io import entity_files, literals, numbering, picture_files
from mkge_jax.io.parts import Labelled, Parts
from mkge_jax.progress import some

_NO_TRIPLES = np.zeros((0, 3), np.int32)


def assemble(parts: Parts, holdout: float, seed: int) -> Graph:
    """The graph to train on, with all three splits."""
    if "train" not in parts.triples:
        raise UserError("There are no training triples.")
    entities, relations, facts = _numbered(parts, {})
    _check_column_order(facts, entities, relations)
    linked = entities
    if parts.described:
        entities = _extended(entities, [label for own in parts.described.values() for label in own])
    false = _false_triples(parts, facts, entities, relations)
    complete, parts.origin.split_seed = splits.complete(facts, holdout, seed, parts.origin), seed
    if parts.described:
        _check_described(parts, linked)
    graph = _graph(parts, entities, relations, complete, _pictures(parts, entities))
    made = tuple(
        split for split in SPLITS if split in parts.held_out or split not in parts.triples and len(complete[split])
    )
    graph = dataclasses.replace(graph, false_triples=false, held_out=made)
    graph = _with_merges(graph, parts) if parts.merges else graph
    parts.origin.notes = list(dict.fromkeys(parts.origin.notes + notes.about_coverage(graph)))
    return graph


def changes(parts: Parts, known_entities: Sequence[str], known_relations: Sequence[str]) -> Graph:
    """What is to change in a graph. Nothing is split off, and known labels keep their known spelling."""
    false = parts.withdrawn
    for rows in parts.false_triples.values():
        false = false.followed_by(rows)
    entities, relations, numbered = _numbered(parts, {"false": false})
    facts = {split: triples.distinct(rows) for split, rows in numbered.items()}
    withdrawn = facts.pop("false")

    known = Index(known_entities)
    mentioned = [label for own in (*parts.described.values(), *parts.attributes.values()) for label in own]
    mentioned += [label for vectors in parts.features.values() for label in vectors.labels if label in known]
    entities = _extended(entities, mentioned)
    pictures = _pictures(parts, _extended(entities, known_entities))
    entities = _respelled(_extended(entities, list(pictures)), known_entities)
    graph = _graph(parts, entities, _respelled(relations, known_relations), facts, pictures)
    false_triples, removed = {"train": withdrawn} if len(withdrawn) else {}, dict.fromkeys(parts.removed, "")
    graph = dataclasses.replace(graph, false_triples=false_triples, removed=removed, merges=parts.merges)
    return graph_changes.consistent(graph)


def _with_merges(graph: Graph, parts: Parts) -> Graph:
    """An id that is merged need not be in the data any more, as in an export. The one that stays must be."""
    aliases, index = merging.aliases(parts.merges), Index(graph.entities)
    for row in parts.merges:
        if row.id in aliases and (into := aliases[row.id].into) not in index:
            raise UserError(f"{row.where}: there is no entity with the id {into!r} to merge {row.id!r} into.")
    if count := sum(label in index for label in aliases):
        parts.origin.notes.append(f"{count:,} entities are merged into others.")
    return merging.joined(graph, aliases)


def of_entities(entities: Mapping[str, Entity]) -> Graph:
    """A graph without triples that holds these entities, by id, with their pictures, kinds and attributes."""
    return changes(Parts(described={"entities": entity_files.checked(entities)}), (), ())


def _numbered(parts: Parts, more: dict[str, Labelled]) -> numbering.Numbered:
    """Numbers the splits and `more`. Literals are quickest to find by number, and then leave."""

    def number() -> numbering.Numbered:
        given = {split: parts.triples[split] for split in SPLITS if split in parts.triples}
        return numbering.number(given | more, parts.entities, parts.relations)

    numbered = number()
    return number() if literals.take_out(parts, numbered) else numbered


def _extended(labels: list[str], more: Sequence[str]) -> list[str]:
    """`labels`, followed by those of `more` that it lacks."""
    have = set(map(canonical, labels))
    added: dict[str, str] = {}
    for label in more:
        if canonical(label) not in have:
            added.setdefault(canonical(label), label)
    return labels + list(added.values())


def _respelled(labels: list[str], known: Sequence[str]) -> list[str]:
    index = Index(known)
    return [known[index[label]] if label in index else label for label in labels]


def _check_column_order(facts: Mapping[str, np.ndarray], entities: list[str], relations: list[str]) -> None:
    """A valid or test file whose relations are all new has its columns in another order than train."""
    if len(facts) == 1 or not len(facts["train"]):
        return
    trained = np.bincount(facts["train"][:, 1], minlength=len(relations)) > 0
    for split, rows in facts.items():
        if trained[rows[:, 1]].any():
            continue
        if len(rows) > 10 or {entities[end] for end in rows[:, ::2].flat} & set(relations):
            raise UserError(f"No relation of the {split} split occurs in train. Are its columns in order?")


def _check_described(parts: Parts, entities: list[str]) -> None:
    index = Index(entities)
    for source, described in parts.described.items():
        # What an RDF file says of its subjects needs no id column, so it cannot have the wrong one.
        if described and source not in parts.self_described and not any(label in index for label in described):
            raise UserError(
                f"{source} describes no entity of the triples: its ids look like {next(iter(described))!r}, "
                f"theirs like {entities[0]!r}. Is the right column named id?"
            )


def _false_triples(
    parts: Parts, facts: dict[str, np.ndarray], entities: list[str], relations: list[str]
) -> dict[str, np.ndarray]:
    """Numbers the false triples, and takes the withdrawn ones out of `facts`."""
    if not parts.false_triples and not len(parts.withdrawn.heads):
        return {}
    indexes, remarks = (Index(entities), Index(relations)), parts.origin.notes
    if len(parts.withdrawn.heads):
        withdrawn = numbering.look_up(parts.withdrawn, *indexes)
        withdrawn, before = withdrawn[(withdrawn >= 0).all(1)], sum(map(len, facts.values()))
        facts |= {split: rows[~triples.contains(withdrawn, rows)] for split, rows in facts.items()}
        remarks.append(f"{before - sum(map(len, facts.values())):,} triples are withdrawn, and left out.")
        parts.add_false("train", parts.withdrawn)
    all_facts = np.concatenate(list(facts.values()))
    false = {}
    for split, labelled in parts.false_triples.items():
        rows = numbering.look_up(labelled, *indexes)
        known = (rows >= 0).all(1)
        note = f"{len(rows):,} rows of {split} are marked as false, and are not facts."
        rows = triples.distinct(rows[known])
        contradicted = triples.contains(all_facts, rows)
        if not known.all():
            note += f" {(~known).sum():,} of them have a label that no fact has, and are left out."
        if contradicted.any():
            note += f" {contradicted.sum():,} of them are given as facts elsewhere, and count as those."
        remarks.append(note)
        if not contradicted.all():
            false[split] = rows[~contradicted]
    return false


def _graph(
    parts: Parts,
    entities: list[str],
    relations: list[str],
    facts: Mapping[str, np.ndarray],
    pictures: Mapping[str, Sequence[Picture]],
) -> Graph:
    """Gives each of `entities` what `parts` says about it."""
    says_more = parts.described or parts.attributes or parts.kinds or pictures
    index = Index(entities if says_more else ())  # An index of a million bare ids would take a second.
    described = _merged(parts, index)
    names, descriptions, kinds = ([""] * len(entities) for _ in range(3))
    for number, entity in described.items():
        names[number], descriptions[number], kinds[number] = entity.name, entity.description, entity.kind
    return Graph(
        entities,
        relations,
        train=facts.get("train", _NO_TRIPLES),
        valid=facts.get("valid", _NO_TRIPLES),
        test=facts.get("test", _NO_TRIPLES),
        names=names,
        descriptions=descriptions,
        pictures=dict(sorted((index[label], own) for label, own in pictures.items())),
        features={modality: vectors.for_entities(entities) for modality, vectors in parts.features.items()},
        shipped_features=parts.shipped_features,
        origin=parts.origin,
        kinds=kinds if any(kinds) else (),
        attributes=Attributes.of({number: entity.numbers for number, entity in described.items()}),
    )


def _merged(parts: Parts, index: Index) -> dict[int, Entity]:
    """All that is said about each entity, by number. A later source wins over an earlier one."""
    statements = [(label, Entity(kind=kind)) for label, kind in parts.kinds.items() if label in index]
    for described in parts.described.values():
        statements += described.items()
    for source, numbers in parts.attributes.items():
        strangers = [label for label in numbers if label not in index]
        if strangers and len(strangers) == len(numbers):
            raise UserError(
                f"{source} matches no entity: its ids look like {strangers[0]!r}, and those of the triples like "
                f"{next(iter(index))!r}. Its columns are id, attribute and value."
            )
        if strangers:
            parts.origin.notes.append(f"In {source}, no entity matches {some(strangers)}.")
        statements += [(label, Entity(numbers=own)) for label, own in numbers.items() if label in index]
    merged: dict[int, Entity] = {}
    for label, entity in statements:
        number = index[label]
        merged[number] = merged[number].merged(entity) if number in merged else entity
    return merged


def _pictures(parts: Parts, entities: list[str]) -> dict[str, list[Picture]]:
    """The pictures of those of `entities` that have any: first those that a table lists, then a folder's."""
    listed = [(label, e.images) for described in parts.described.values() for label, e in described.items() if e.images]
    if not (listed or parts.pictures or parts.images):
        return {}
    index = Index(entities)
    paths: dict[int, dict[Path, None]] = {}
    for label, own in listed:
        paths.setdefault(index[label], {}).update(dict.fromkeys(own))
    found = {index[label]: list(own) for label, own in parts.pictures.items() if label in index}
    found |= {entity: [picture_files.from_file(path) for path in own] for entity, own in paths.items()}
    if str(parts.images).startswith("tfds:"):
        from mkge_jax.io import tfds

        more = tfds.read_pictures(str(parts.images).removeprefix("tfds:"), index)
    elif parts.images:
        claimed = {path.absolute() for own in paths.values() for path in own}
        more = picture_files.find(Path(parts.images).expanduser(), index, parts.origin, claimed)
    else:
        more = {}
    for entity, pictures in more.items():
        found.setdefault(entity, []).extend(pictures)
    return {entities[entity]: own for entity, own in found.items()}
