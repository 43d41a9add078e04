"""A curator's decisions: what each is about, how long it holds, and the file that `update` reads."""

import io
import json
import math
import zipfile
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model

Action = Literal["accept", "reject", "keep", "withdraw", "merge", "separate"]
About = Annotated[tuple[str, ...], Field(min_length=2, max_length=3)]
"""The ids of a triple, or of two entities: the one that a merge would end, and then the one that would stay.
A number is a triple of an entity, an attribute and the value as text."""

OPEN, FACT, WITHDRAWN, TWO, ONE, ABSENT = (
    "a triple that the graph lacks",
    "a fact of the graph",
    "a triple that was withdrawn or rejected earlier",
    "two entities",
    "one and the same entity",
    "something that is not in the graph",
)
_NEEDS = {"accept": OPEN, "reject": OPEN, "keep": FACT, "withdraw": FACT, "merge": TWO, "separate": TWO}
"""A decision holds while the graph is as it was when the decision was made. So it ends once `update` has applied it,
and stays ended if a later update takes the change back."""
CHANGING_NOTHING = ("keep", "separate")


class Decision(NamedTuple):
    """`graph` is the `Edition.graph` under which it was made."""

    action: Action
    about: About
    graph: str


def key(about: About) -> About:
    """What a later decision on the same matter shares. A pair is the same in either order."""
    return about if len(about) == 3 else tuple(sorted(about))


def _number_state(graph: Graph, entity: int, attribute: str, text: str) -> str:
    try:
        value = float(text)
    except ValueError:
        return ABSENT
    given, owner = graph.attributes, (graph.entities[entity], attribute)
    stated = given.value[(given.entity == entity) & (given.attribute == given.names.index(attribute))]
    withdrawn = [own.value for own in graph.withdrawn_numbers if own[:2] == owner]
    for state, values in ((FACT, stated), (WITHDRAWN, withdrawn)):
        if any(math.isclose(value, own) for own in values):
            return state
    return OPEN if math.isfinite(value) else ABSENT


def looked_up(model: Model, subjects: Sequence[About]) -> list[tuple[About, str]]:
    """Each with today's ids, which a merge may have changed, and with what it is in the model's graph."""
    entities, relations = model.entity_labels, model.relation_labels
    found, places, rows = [(about, ABSENT) for about in subjects], [], []
    for place, about in enumerate(subjects):
        if about[0] not in entities:
            continue
        first = entities.index(about[0])
        if about[-1] in entities and (len(about) == 2 or about[1] in relations):
            last = entities.index(about[-1])
            found[place] = (model.entities[first], *about[1:-1], model.entities[last]), ONE if first == last else TWO
            if len(about) == 3:  # Its state is looked up below, with those of all triples.
                places.append(place)
                rows.append((first, relations.index(about[1]), last))
        elif len(about) == 3 and about[1] in model.graph.attributes.names:
            found[place] = (model.entities[first], *about[1:]), _number_state(model.graph, first, *about[1:])
    columns = np.array(rows, np.int32).reshape(-1, 3).T
    is_fact, is_withdrawn = model.known_index.contains(*columns), model.denied.contains(*columns)
    for place, fact, withdrawn in zip(places, is_fact.tolist(), is_withdrawn.tolist(), strict=True):
        found[place] = found[place][0], FACT if fact else WITHDRAWN if withdrawn else OPEN
    return found


def _outlasts_merge(action: Action, about: About) -> bool:
    """As in `update`, the entity that stays keeps its facts, and gets no link to itself."""
    return action != "withdraw" and about[0] != about[-1]


def holding(model: Model, decisions: Sequence[Decision]) -> list[Decision]:
    """Those that still hold, with today's ids. Of two on the same matter, the later one."""
    now = looked_up(model, [decision.about for decision in decisions])
    kept = {
        key(about): decision._replace(about=about)
        for decision, (about, state) in zip(decisions, now, strict=True)
        if state == _NEEDS[decision.action] and (about == decision.about or _outlasts_merge(decision.action, about))
    }
    return list(kept.values())


def checked(model: Model, decisions: Sequence[Decision]) -> list[Decision]:
    """New decisions with today's ids. It refuses all if one cannot be made."""
    now = looked_up(model, [decision.about for decision in decisions])
    for decision, (_, state) in zip(decisions, now, strict=True):
        if state != _NEEDS[decision.action]:
            raise UserError(
                f"Cannot {decision.action} {' · '.join(decision.about):.300}: it is {state}, "
                f"and not {_NEEDS[decision.action]}. Nothing was saved."
            )
    return [decision._replace(about=about) for decision, (about, _) in zip(decisions, now, strict=True)]


def _merges(pairs: Iterable[About]) -> list[About]:
    """Each entity once, with the one that stays of all that are joined with it. Pairs may form chains and rings."""
    into: dict[str, str] = {}

    def last(entity: str) -> str:
        while entity in into:
            entity = into[entity]
        return entity

    for ending, staying in pairs:
        if last(ending) != last(staying):
            into[last(ending)] = last(staying)
    return [(entity, last(entity)) for entity in into]


def archive(decisions: Sequence[Decision]) -> bytes:
    """A zip file for `update`. It holds JSON lines, which keep every label exact."""

    def subjects(*actions: str) -> list[About]:
        return [decision.about for decision in decisions if decision.action in actions]

    triple = ("head", "relation", "tail")
    tables = {
        "triples": (triple, subjects("accept")),
        "withdrawn": (triple, subjects("reject", "withdraw")),
        "merged": (("id", "into"), _merges(subjects("merge"))),
    }
    if not any(rows for _, rows in tables.values()):
        raise UserError("No decision is waiting to be applied.")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for name, (columns, rows) in tables.items():
            if rows:
                lines = (json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
                zipped.writestr(f"{name}.jsonl", "".join(lines), zipfile.ZIP_DEFLATED)
    return content.getvalue()
