"""`update` and `add`."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from mkge_jax.cli import answering
from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.graph import changes as graph_changes
from mkge_jax.graph import merging, renumbering, triples
from mkge_jax.io import assemble, entity_files
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.progress import log, some
from mkge_jax.serving import growth, thumbnails
from mkge_jax.workdir import Workdir

_BESIDE_DATA = ("images", "entities", "columns", "text_features", "image_features")


@contextlib.contextmanager
def _locked(given: Given) -> Iterator[Workdir]:
    workdir = Workdir(given.workdir())
    if not workdir.has_model:
        storage.load(workdir.path)  # Says so, before the lock makes a folder.
    with workdir.locked():
        yield workdir


def _change(given: Given, change: Callable[[Model], Model]) -> tuple[Model, Model]:
    """The model before and after. Its file is replaced in one step, so a kill leaves the one or the other."""
    with _locked(given) as workdir:
        before = answering.load(given)
        after = change(before)
        if after is not before:
            storage.save(after, workdir.path)
        elif before.is_updated:  # A kill may have come between the model and its spare.
            workdir.write(storage.SPARE_FILE, (workdir.path / storage.MODEL_FILE).read_bytes())
    return before, after


def update(given: Given) -> None:
    if "id" in given and given.get("data"):
        raise UserError(
            "`update` takes triples, and no wide table. Add the rows to the whole table, and train on that in a new "
            f"workdir with --id and --init_from={given.workdir()}."
        )
    has_data = any(given.only("data", *_BESIDE_DATA).values())
    if not given.get("workdir") or not (has_data or given.get("retrain")):
        raise UserError(
            "Give --workdir, the folder of a run, and --data, a folder or file with only what is new, or --retrain."
        )

    def change(model: Model) -> Model:
        changes = growth.read_changes(model, given.get("data") or None, **given.only(*_BESIDE_DATA))
        for note in changes.origin.notes:
            log.info(note)
        if changes.origin.skipped:
            log.info("Skipped %s.", some(changes.origin.skipped, 3))
        updated = growth.update(model, changes, given.get("feature_dir"))
        thumbnails.keep(given.workdir(), changes)
        return updated

    if has_data:  # It is saved by itself, so a retrain that is stopped does not lose it.
        before, after = _change(given, change)
        _print_difference(before, after, given.workdir())
        if not given.get("retrain"):
            growth.say_if_retrain_is_due(after)
    if given.get("retrain"):
        _retrain(given)


def _print_difference(before: Model, after: Model, workdir: str) -> None:
    if after is before:
        print(f"Nothing is new. The model in {workdir} is unchanged.")
        return
    entity, relation = renumbering.between(before.graph, after.graph)
    aliases = {old: alias for old, alias in after.graph.aliases.items() if old not in before.graph.aliases}
    staying = graph_changes.without(before.graph, set(itertools.compress(before.entities, entity < 0)))
    joined, removed = merging.joined(staying, aliases), len(before.entities) - len(staying.entities)
    remaining = renumbering.mapped(joined.triples, *renumbering.between(joined, after.graph))
    kept = int(triples.contains(after.known, remaining).sum())
    new = {"entities": after.entities[len(joined.entities) :], "relations": after.relations[len(relation) :]}
    for noun, labels in new.items():
        if labels:
            log.info("New %s: %s.", noun, some(list(labels)))
    denied = renumbering.mapped(before.denied.triples, entity, relation)
    if no_facts := int(np.sum(~triples.contains(np.concatenate([denied, remaining]), after.denied.triples))):
        log.info("%d of the withdrawn triples were no facts of the model. They will not be suggested.", no_facts)
    if retired := [after.entities[number] for number in np.setdiff1d(after.retired, entity[before.retired])]:
        log.info("With no fact left, and so no longer suggested: %s. `removed.csv` removes an entity.", some(retired))
    left = f"Removed {removed:,} entities with {len(before.known) - len(staying.triples):,} triples. " * bool(removed)
    if numbers := len(after.graph.withdrawn_numbers) - len(before.graph.withdrawn_numbers):
        left += f"Withdrew {numbers:,} numbers. "
    if aliases:
        fewer = len(staying.triples) - len(remaining)
        left += f"Merged {len(aliases):,} entities into others, which leaves {fewer:,} triples fewer. "
    print(
        f"Added {len(after.known) - kept:,} triples, {len(new['entities']):,} entities and {len(new['relations']):,} "
        f"relations, and withdrew {len(remaining) - kept:,} triples. {left}"
        f"The model in {workdir} now has {len(after.known):,} triples and {len(after.entities):,} entities."
    )


def _retrain(given: Given) -> None:
    from mkge_jax import pipeline
    from mkge_jax.cli import training

    with _locked(given) as workdir:
        result = pipeline.retrain(answering.load(given), workdir, feature_dir=given.get("feature_dir"))
    training.show(result, given.workdir())


def add(given: Given) -> None:
    if "new_entities" not in given:
        raise UserError("Give --new_entities, a table of id, name, description and image.")
    notes: list[str] = []
    entities = entity_files.read(Path(given["new_entities"]).expanduser(), notes)
    for note in notes:
        log.info(note)

    def change(model: Model) -> Model:
        larger = growth.add_entities(model, entities, given.get("feature_dir"))
        thumbnails.keep(given.workdir(), assemble.of_entities(entities))
        return larger

    _, model = _change(given, change)
    print(f"Added {len(entities):,} entities. The model in {given.workdir()} now has {len(model.entities):,}.")
