"""The routes under `/api`. Their docstrings are shown on the OpenAPI page."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import fastapi
from fastapi import Response

from mkge_jax.model.trained import Model
from mkge_jax.serving import predictor, thumbnails
from mkge_jax.serving.answers import Answer, Limits, Query, numbered
from mkge_jax.web import schemas, visitors
from mkge_jax.web.editions import Edition, Source
from mkge_jax.web.guard import as_json
from mkge_jax.web.hang_ups import EndsOnHangUp
from mkge_jax.web.lanes import Batcher, Lane

Text = Annotated[str, fastapi.Query(max_length=schemas.MAX_LABEL)]
Count = Annotated[int, fastapi.Query(ge=1, le=1000)]
Start = Annotated[int, fastapi.Query(ge=0)]


def _is_plain(model: Model, query: Query) -> bool:
    """Whether the query is valid and has only exact ids, which takes no time to see."""
    labels = (model.entity_labels, model.relation_labels, model.entity_labels)
    return query.count(None) < 2 and all(part is None or part in own for part, own in zip(query, labels, strict=True))


def _check(model: Model, queries: Sequence[Query], limits: Mapping[str, Any]) -> None:
    for query in queries:
        numbered(model, query)
    Limits.of(limits).barred(model)


class Api:
    """Each kind of work has its own thread, so a question waits only for others of its kind."""

    def __init__(self, source: Source):
        self._source = source
        self._questions, self._lookups = Batcher(room=1024), Lane(room=1024)
        self._searches, self._slow, self._suggesting = Lane(room=16), Lane(room=16), Lane(room=1024)

    def router(self) -> fastapi.APIRouter:
        router = fastapi.APIRouter(
            prefix="/api", route_class=EndsOnHangUp, responses={"4XX": {"model": schemas.Refusal}}
        )
        router.post("/predict", response_model=schemas.Answers)(self.predict)
        router.post("/predict_many", response_model=schemas.AnswerLists)(self.predict_many)
        router.post("/explain", response_model=Answer)(self.explain)
        router.post("/suggestions", response_model=schemas.Answers)(self.suggestions)
        router.post("/missing_facts", response_model=schemas.Answers)(self.missing_facts)
        router.post("/search", response_model=schemas.Matches)(self.search)
        router.post("/new_entity", response_model=schemas.Answers)(self.new_entity)
        router.get("/entity")(self.entity)
        router.get("/open_queries")(self.open_queries)
        router.get("/facts")(self.facts)
        router.post("/entities")(self.entities)
        router.get("/names")(self.names)
        router.get("/picture", response_class=Response)(self.picture)
        router.get("/model")(self.model)
        return router

    async def _ask(self, edition: Edition, queries: Sequence[Query], limits: Mapping[str, Any]) -> list[list[Answer]]:
        """Names are checked on another thread first, since finding the close matches of a wrong one is slow."""
        names_entities = limits.get("candidates") or limits.get("exclude")
        if names_entities or not all(_is_plain(edition.model, query) for query in queries):
            await self._lookups.run(_check, edition.model, queries, limits)
        return await self._questions.ask(edition.predictor, queries, limits)

    async def predict(self, request: schemas.Question) -> Response:
        """Two of `head`, `relation` and `tail` ask for the third, best first. All three get a verdict."""
        (answers,) = await self._ask(self._source.edition, [request.query()], request.limits())
        return as_json({"answers": answers})

    async def predict_many(self, request: schemas.Questions) -> Response:
        """A list of answers for each query."""
        queries = [triple.query() for triple in request.queries]
        return as_json({"answers": await self._ask(self._source.edition, queries, request.limits())})

    async def explain(self, request: schemas.WholeTriple) -> Response:
        """One triple's confidence and reasons."""
        ((answer,),) = await self._ask(self._source.edition, [request.query()], {"top_k": 1, "explain": True})
        return as_json(answer)

    async def suggestions(self, request: schemas.Suggestions) -> Response:
        """An entity's likeliest new facts, by confidence: in one relation, or in all that suit it."""
        suggest = self._source.edition.predictor.suggestions
        return as_json({"answers": await self._suggesting.run(suggest, **vars(request))})

    async def missing_facts(self, request: schemas.MissingFacts) -> Response:
        """The triples of a relation that the data most likely lacks. On a large graph this takes seconds."""
        model = self._source.edition.model
        answers = await self._slow.run(predictor.missing_facts, model, request.relation, **request.limits())
        return as_json({"answers": answers})

    async def search(self, request: schemas.Search) -> Response:
        """The entities most like a text or some pictures."""
        return as_json({"matches": await self._searches.run(visitors.search, self._source.edition.model, request)})

    async def new_entity(self, request: schemas.NewEntity) -> Response:
        """Answers for an entity that exists only for this request.

        It is the head, or the tail if `head` is given; a `head` of `?` asks for its heads. With no relation, its best
        links under all relations are listed.
        """
        return as_json({"answers": await self._slow.run(visitors.new_entity, self._source.edition.model, request)})

    async def entity(self, entity: Text, per_relation: Count = 50) -> schemas.EntityFacts:
        """An entity's name, description, numbers and facts."""
        return await self._lookups.run(self._source.edition.directory.entity, entity, per_relation)

    async def open_queries(self, entity: Text) -> list[schemas.Triple]:
        """The relations that suit an entity, as queries with it at the end where it can stand."""
        queries = await self._lookups.run(self._source.edition.predictor.open_queries, entity)
        return [schemas.Triple.model_construct(**query._asdict()) for query in queries]

    async def facts(
        self, entity: Text, relation: Text, is_head: bool = True, start: Start = 0, top_k: Count = 50
    ) -> schemas.FactGroup:
        """An entity's facts in one relation, without the first `start`."""
        directory = self._source.edition.directory
        return await self._lookups.run(directory.facts, entity, relation, is_head, slice(start, start + top_k))

    async def entities(self, request: schemas.Entities) -> list[schemas.Named | None]:
        """For each of some ids, the entity's name, description and kind, or null if there is none."""
        return await self._lookups.run(self._source.edition.directory.entities, request.entities)

    async def names(self, response: Response, text: Text, top_k: Count = 10, start: Start = 0) -> list[schemas.Named]:
        """The entities whose names hold a text, without the first `start`. The header `X-Total-Count` counts all."""
        found, total = await self._lookups.run(self._source.edition.directory.names, text, slice(start, start + top_k))
        response.headers["X-Total-Count"] = str(total)
        return found

    async def picture(self, entity: Text) -> Response:
        """The thumbnail of the entity with this id, or status 204 if there is none."""
        if thumbnail := self._source.thumbnails.get(thumbnails.key(entity)):
            return Response(thumbnail.content, media_type=thumbnail.media_type)
        return Response(status_code=204)

    async def model(self) -> schemas.Summary:
        """The model's size, relations and abilities."""
        source, edition = self._source, self._source.edition
        return await self._lookups.run(edition.directory.summary, source.path.name, edition.number, source.thumbnails)
