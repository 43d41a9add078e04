"""What requests may hold and what responses do, which is also the OpenAPI description."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from mkge_jax.cleaning.doubts import Doubt
from mkge_jax.cleaning.twins import Duplicate
from mkge_jax.serving.answers import Answer, Limits, Query
from mkge_jax.serving.search import Match
from mkge_jax.web.decisions import About, Action

MAX_TOP_K, MAX_MISSING_FACTS, MAX_QUERIES, MAX_LABEL = 100, 1000, 256, 2000

Label = Annotated[str, Field(max_length=MAX_LABEL)]
Labels = Annotated[tuple[Label, ...], Field(max_length=1000)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Narrowing(_Request):
    top_k: int = Field(10, ge=1, le=MAX_TOP_K)
    """How many answers are wanted."""
    kind: Label | None = None
    """Offer only entities of this kind."""
    candidates: Labels | None = None
    """Offer only these entities."""
    exclude: Labels = ()
    """Never offer these entities."""

    def limits(self) -> dict[str, Any]:
        """The keywords that a `Predictor` takes."""
        return {name: value for name, value in vars(self).items() if name in Limits.__dataclass_fields__}


class _Judging(Narrowing):
    min_confidence: float = Field(0, ge=0, le=1)
    """Of the best answers, keep those with at least this confidence."""
    explain: bool = False
    """Give each answer its reasons."""


class _Answering(_Judging):
    include_known: bool = False
    """Keep the facts that the data has, and mark them."""


class Triple(_Request):
    head: Label | None = None
    """An id or a name, as all entities and relations are given."""
    relation: Label | None = None
    tail: Label | None = None

    def query(self) -> Query:
        return Query(self.head, self.relation, self.tail)


class WholeTriple(Triple):
    head: Label
    relation: Label
    tail: Label


class Question(_Answering, Triple):
    pass


class Questions(_Answering):
    queries: list[Triple] = Field(max_length=MAX_QUERIES)
    """Each has two or three of `head`, `relation` and `tail`."""


class Suggestions(_Request):
    entity: Label
    relation: Label | None = None
    end: Literal["head", "tail"] | None = None
    """Offer only facts that have the entity at this end."""
    top_k: int = Field(10, ge=1, le=MAX_TOP_K)
    min_confidence: float = Field(0, ge=0, le=1)
    explain: bool = True


class MissingFacts(_Judging):
    relation: Label
    top_k: int = Field(10, ge=1, le=MAX_MISSING_FACTS)


class Described(_Request):
    text: Annotated[str, Field(max_length=10_000)] | None = None
    pictures: list[str] = Field([], max_length=4)
    """The content of each picture file, in base64."""


class Search(Narrowing, Described):
    pass


class NewEntity(Question, Described):
    numbers: dict[Label, FiniteFloat] = Field({}, max_length=1000)
    """Its values by attribute. A date is a year with a fraction."""
    links: list[Triple] = Field([], max_length=100)
    """The triples that it is known to have, each without the end at which it stands."""


class Entities(_Request):
    entities: Labels


class Choice(_Request):
    action: Action | None
    """`accept` or `reject` a suggestion, `keep` or `withdraw` a fact, `merge` or `separate` a pair. Null undoes."""
    about: About
    """Ids: head, relation and tail, or the entity that a merge ends and the one that stays."""


class Choices(_Request):
    graph: Label
    """From `/api/status`. If the server has another graph by now, nothing is saved."""
    decisions: list[Choice]


class Answers(BaseModel):
    answers: list[Answer]


class AnswerLists(BaseModel):
    answers: list[list[Answer]]


class Matches(BaseModel):
    matches: list[Match]


class Named(BaseModel):
    """If another entity has the same name, `qualifier` tells this one from it: its kind, or else its id."""

    entity: str
    name: str
    description: str
    kind: str
    fact_count: int
    qualifier: str


class FactGroup(BaseModel):
    """An entity's facts in one relation. `count` includes those that `others` leaves out."""

    relation: str
    is_head: bool
    count: int
    others: list[Named]


class EntityFacts(Named):
    numbers: dict[str, float]
    facts: list[FactGroup]


class Summary(BaseModel):
    """`edition` counts the models that this server has loaded. The page shows no confidence below `worth_a_look`."""

    name: str
    edition: int
    entities: int
    facts: int
    relations: list[str]
    kinds: list[str]
    attributes: list[str]
    has_confidence: bool
    worth_a_look: float
    has_thumbnails: bool
    reads_text: bool
    reads_pictures: bool
    examples: list[Named]


class Status(BaseModel):
    """`graph` changes with the graph, and `review` with the decisions. `new_model` is none, loading or failed."""

    edition: int
    graph: str
    new_model: str
    review: str


class Decisions(BaseModel):
    """`set_aside` counts the decisions on other graphs that this workdir has had. `file` names the download."""

    status: Status
    decisions: list[Choice]
    set_aside: int
    file: str


class Doubts(BaseModel):
    """`rows` is null while they are being worked out. `is_cut` says that there may be more."""

    rows: list[Doubt] | None
    is_cut: bool


class Duplicates(BaseModel):
    """`rows` is null while they are being worked out. `is_cut` says that there may be more."""

    rows: list[Duplicate] | None
    is_cut: bool


class Refusal(BaseModel):
    detail: str
