"""`update` and `add`."""

from collections.abc import Callable
from pathlib import Path

from mkge_jax.cli import answering
from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.graph import triples
from mkge_jax.io import assemble, entity_files, sources
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.progress import log, some
from mkge_jax.serving import growth, thumbnails
from mkge_jax.workdir import Workdir


def _change(given: Given, change: Callable[[Model], Model]) -> tuple[Model, Model]:
    """The model before and after. Its file is replaced in one step, so a kill leaves the one or the other."""
    workdir = Workdir(given.workdir())
    if not workdir.has_model:
        storage.load(workdir.path)  # Says so, before the lock makes a folder.
    with workdir.locked():
        before = answering.load(given)
        after = change(before)
        if after is not before:
            storage.save(after, workdir.path)
        elif before.is_updated:  # A kill may have come between the model and its spare.
            workdir.write(storage.SPARE_FILE, (workdir.path / storage.MODEL_FILE).read_bytes())
    return before, after


def update(given: Given) -> None:
    if not given.get("workdir") or not given.get("data"):
        raise UserError("Give --workdir, the folder of a run, and --data, a folder or file with only what is new.")

    def change(model: Model) -> Model:
        options = given.only("images", "entities", "columns", "text_features", "image_features")
        changes = sources.load_changes(given["data"], model.entities, model.relations, **options)
        for note in changes.origin.notes:
            log.info(note)
        if changes.origin.skipped:
            log.info("Skipped %s.", some(changes.origin.skipped, 3))
        updated = growth.update(model, changes, given.get("feature_dir"))
        thumbnails.keep(given.workdir(), changes)
        return updated

    before, after = _change(given, change)
    if after is before:
        print(f"Nothing is new. The model in {given.workdir()} is unchanged.")
        return
    withdrawn = int((~triples.contains(after.known, before.known)).sum())
    print(
        f"Added {len(after.known) - len(before.known) + withdrawn:,} triples, "
        f"{len(after.entities) - len(before.entities):,} entities and {len(after.relations) - len(before.relations):,} "
        f"relations, and withdrew {withdrawn:,} triples. "
        f"The model in {given.workdir()} now has {len(after.known):,} triples and {len(after.entities):,} entities."
    )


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
