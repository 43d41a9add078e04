"""The routes of a review. Their docstrings are shown on the OpenAPI page."""

import hashlib
import operator
import re
from collections.abc import Callable, Sequence

import fastapi
from fastapi import Response

from mkge_jax.web import decisions, review, schemas
from mkge_jax.web.decisions import About, Decision
from mkge_jax.web.editions import Edition, Source
from mkge_jax.web.findings import MAX_ROWS, Row
from mkge_jax.web.guard import as_json
from mkge_jax.web.lanes import Lane


class ReviewApi:
    """A decision is saved even if its sender has closed the tab by then, so these routes outlast a hang-up."""

    def __init__(self, source: Source):
        self._source, self._lane = source, Lane(room=1024)

    def router(self) -> fastapi.APIRouter:
        router = fastapi.APIRouter(prefix="/api", responses={"4XX": {"model": schemas.Refusal}})
        router.get("/status")(self.status)
        router.get("/audit", response_model=schemas.Doubts)(self.audit)
        router.get("/duplicates", response_model=schemas.Duplicates)(self.duplicates)
        router.get("/decisions")(self.decisions)
        router.post("/decide")(self.decide)
        router.get("/download", response_class=Response)(self.download)
        return router

    def _status(self, edition: Edition) -> schemas.Status:
        stamp = self._source.stamp(review.FILE) or ()
        return schemas.Status(
            edition=edition.number,
            graph=edition.graph,
            new_model=self._source.new_model,
            review=hashlib.sha256(repr(stamp).encode()).hexdigest()[:16],
        )

    def _file_name(self, made: list[Decision]) -> str:
        """Other decisions get another name, so that an old download is not taken for the new one."""
        digest = hashlib.sha256(repr(made).encode()).hexdigest()[:6]
        return f"review-{re.sub(r'[^A-Za-z0-9_]+', '-', self._source.path.name)}-{digest}.zip"

    def _listed(self, edition: Edition) -> schemas.Decisions:
        status, stored = self._status(edition), self._source.review.read(edition.model)
        made = decisions.holding(edition.model, stored.decisions)
        choices = [schemas.Choice(action=own.action, about=own.about) for own in made]
        return schemas.Decisions(
            status=status, decisions=choices, set_aside=stored.set_aside, file=self._file_name(made)
        )

    def _edition(self, graph: str) -> Edition:
        if (edition := self._source.edition).graph != graph:
            raise fastapi.HTTPException(409, "The server has another model by now, so nothing was done. Look again.")
        return edition

    def _unsettled(self, edition: Edition, rows: Sequence[Row] | None, about: Callable[[Row], About]) -> Response:
        """Without the rows that the curator left as they are under an earlier graph. Today's keep their place."""
        if rows is None:
            return as_json({"rows": None, "is_cut": False})
        made = decisions.holding(edition.model, self._source.review.read(edition.model).decisions)
        earlier = (own for own in made if own.action in decisions.CHANGING_NOTHING and own.graph != edition.graph)
        settled = {decisions.key(own.about) for own in earlier}
        unsettled = [row for row in rows if decisions.key(about(row)) not in settled]
        return as_json({"rows": unsettled, "is_cut": len(rows) == MAX_ROWS})

    async def status(self) -> schemas.Status:
        """Whether the model or the decisions have changed. The page asks every few seconds."""
        return await self._lane.run(self._status, self._source.edition)

    async def audit(self) -> Response:
        """Stated facts and numbers that may be wrong, the most doubtful first. Ask again while `rows` is null."""
        edition, about = self._source.edition, operator.attrgetter("head", "relation", "tail")
        return await self._lane.run(self._unsettled, edition, edition.doubts.rows(), about)

    async def duplicates(self) -> Response:
        """Pairs that may be one entity, the likeliest first. Ask again while `rows` is null."""
        edition, about = self._source.edition, operator.attrgetter("id", "into")
        return await self._lane.run(self._unsettled, edition, edition.duplicates.rows(), about)

    async def decisions(self) -> schemas.Decisions:
        """The decisions on this graph that `update` has not applied, oldest first."""
        return await self._lane.run(self._listed, self._source.edition)

    async def decide(self, request: schemas.Choices) -> schemas.Decisions:
        """Saves decisions in the workdir, or undoes them: all, or none if one is refused. The model stays as it is."""
        edition = self._edition(request.graph)
        made = [Decision(own.action, own.about, edition.graph) for own in request.decisions if own.action]
        undone = [own.about for own in request.decisions if not own.action]
        if request.decisions:
            await self._lane.run(self._source.review.change, edition.model, made, undone)
        return await self._lane.run(self._listed, edition)

    async def download(self, graph: str | None = None) -> Response:
        """The decisions as a zip file for `mkge update --data`. With `graph`, only if that is still being served."""
        model = (self._source.edition if graph is None else self._edition(graph)).model

        def zipped() -> Response:
            made = decisions.holding(model, self._source.review.read(model).decisions)
            headers = {"Content-Disposition": f'attachment; filename="{self._file_name(made)}"'}
            return Response(decisions.archive(made), media_type="application/zip", headers=headers)

        return await self._lane.run(zipped)
