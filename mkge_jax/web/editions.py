"""The model that is being served, and its replacement when the workdir gets a newer one."""

import hashlib
import logging
import os
from collections.abc import Callable

from mkge_jax import files
from mkge_jax.cleaning import doubts, twins
from mkge_jax.errors import UserError
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.serving import thumbnails
from mkge_jax.serving.answers import Query
from mkge_jax.serving.predictor import Predictor
from mkge_jax.web import review
from mkge_jax.web.browsing import Directory
from mkge_jax.web.findings import MAX_ROWS, Findings

log = logging.getLogger("mkge_jax.web")

_LEAST_DOUBT = 0.25

Stamp = tuple[int, ...] | None


class Edition:
    """A model that is ready to answer. A request keeps to the edition that it began with.

    Attributes:
        graph: a digest of its graph, which is the same on every server and changes with every update.
    """

    def __init__(self, model: Model, number: int):
        self.model, self.number = model, number
        content = repr(model.graph.fingerprint()).encode() + model.denied.triples.tobytes()
        self.graph = hashlib.sha256(content).hexdigest()[:16]
        self.predictor = Predictor(model)
        self.directory = Directory(model)
        self.doubts = Findings(lambda: [row for row in doubts.audit(model, MAX_ROWS) if row.doubt >= _LEAST_DOUBT])
        self.duplicates = Findings(lambda: twins.duplicates(model, MAX_ROWS))
        self._warm_up()

    def _warm_up(self) -> None:
        """Compiles each size of batch and builds the indexes. A model that cannot answer fails here."""
        entity, relation = self.model.entities[0], self.model.relations[0]
        for size in self.model.all_facts_index.blocks.sizes:
            for query in (Query(entity, relation, None), Query(None, relation, entity)):
                self.predictor.predict_many([query] * size, top_k=1)
        other = self.model.entities[-1]
        self.predictor.predict_many([Query(entity, None, other), Query(entity, relation, other)], top_k=1, explain=True)
        self.predictor.open_queries(entity)
        self.model.entity_labels.search(entity)


class Source:
    """A workdir's model, thumbnails and decisions, as of the last `refresh`.

    Attributes:
        new_model: `loading` while a newer file is being loaded, `failed` if it could not be, and otherwise `none`.
    """

    def __init__(self, workdir: files.PathLike, load: Callable[[], Model]):
        self.path, self._load = files.locate(workdir), load
        self._seen = {name: self.stamp(name) for name in (thumbnails.FILE, storage.MODEL_FILE)}
        self._tried = dict(self._seen)
        self.review, self.new_model = review.ReviewFile(self.path), "none"
        self.edition = self._loaded(1)
        self.thumbnails = thumbnails.read(self.path)

    def _loaded(self, number: int) -> Edition:
        edition = Edition(self._load(), number)
        try:
            self.review.clear_applied(edition.model)
        except UserError as error:  # The model can still answer, and applied decisions are never shown.
            log.warning("%s", error)
        return edition

    def stamp(self, name: str) -> Stamp:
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
        last, self._seen[name] = self._seen[name], self.stamp(name)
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
                self.new_model = "loading"
                self.edition, self.new_model = self._loaded(self.edition.number + 1), "none"
                log.info("Now serving the new model, with %s entities.", f"{len(self.edition.model.entities):,}")
        except Exception as error:  # Whatever is wrong with the new file, the old model still answers.
            self.new_model = "failed" if self.new_model == "loading" else self.new_model
            log.warning("Still serving the earlier model. %s: %s", type(error).__name__, error)
