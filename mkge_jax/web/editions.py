"""The model that is being served, and its replacement when the workdir gets a newer one."""

import logging
import os
from collections.abc import Callable

from mkge_jax import files
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.serving import thumbnails
from mkge_jax.serving.answers import Query
from mkge_jax.serving.predictor import Predictor
from mkge_jax.web.browsing import Directory

log = logging.getLogger("mkge_jax.web")

Stamp = tuple[int, ...] | None


class Edition:
    """A model that is ready to answer. A request keeps to the edition that it began with."""

    def __init__(self, model: Model, number: int):
        self.model, self.number = model, number
        self.predictor = Predictor(model)
        self.directory = Directory(model)
        self._warm_up()

    def _warm_up(self) -> None:
        """Compiles each size of batch and builds the indexes. A model that cannot answer fails here."""
        entity, relation = self.model.entities[0], self.model.relations[0]
        for size in self.model.all_facts_index.blocks.sizes:
            for query in (Query(entity, relation, None), Query(None, relation, entity)):
                self.predictor.predict_many([query] * size, top_k=1)
        other = self.model.entities[-1]
        self.predictor.predict_many([Query(entity, None, other), Query(entity, relation, other)], top_k=1, explain=True)
        self.model.entity_labels.matches("")


class Source:
    """A workdir's model and thumbnails, as of the last `refresh`."""

    def __init__(self, workdir: files.PathLike, load: Callable[[], Model]):
        self.path, self._load = files.locate(workdir), load
        self._seen = {name: self._stamp(name) for name in (thumbnails.FILE, storage.MODEL_FILE)}
        self._tried = dict(self._seen)
        self.edition = Edition(load(), 1)
        self.thumbnails = thumbnails.read(self.path)

    def _stamp(self, name: str) -> Stamp:
        path = self.path / name
        try:
            if files.is_remote(path):
                remote = path.stat()
                return remote.mtime, remote.length
            local = os.stat(path)
        except OSError:
            return None
        return local.st_mtime_ns, local.st_size, local.st_ino

    def _has_changed(self, name: str) -> bool:
        """True once for each version of a file, when it is met a second time, since a copy may still be under way."""
        last, self._seen[name] = self._seen[name], self._stamp(name)
        if last is None or last != self._seen[name] or last == self._tried[name]:
            return False
        self._tried[name] = last
        return True

    def refresh(self) -> None:
        """Loads what has changed, while the old edition goes on answering."""
        try:
            if self._has_changed(thumbnails.FILE):
                self.thumbnails = thumbnails.read(self.path) or self.thumbnails
            if self._has_changed(storage.MODEL_FILE):
                self.edition = Edition(self._load(), self.edition.number + 1)
                log.info("Now serving the new model, with %s entities.", f"{len(self.edition.model.entities):,}")
        except Exception as error:  # Whatever is wrong with the new file, the old model still answers.
            log.warning("Still serving the earlier model. %s: %s", type(error).__name__, error)
