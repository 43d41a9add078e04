"""`duplicates`: the pairs of entities that may be one."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy import special

from mkge_jax.cleaning import spelling
from mkge_jax.cleaning.comparing import Comparison
from mkge_jax.errors import require
from mkge_jax.graph import triples, words
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.model.trained import Model
from mkge_jax.progress import clipped, some
from mkge_jax.serving.answers import Limits

LEAST_LIKELIHOOD = 0.02
_NAMES = {
    spelling.SAME: "They have the same name.",
    spelling.PUNCTUATION: "The names differ only in case, accents, spaces or punctuation.",
    spelling.ORDER: "The names have the same words in another order.",
    spelling.PLURAL: "One name is the plural of the other.",
    spelling.TYPO: "The names differ by a slip: “{}” and “{}”.",
    spelling.NEAR_WORD: "The names differ by a slip, although “{}” and “{}” both occur elsewhere.",
    spelling.LONGER: "The names are the same but for “{}{}”.",
}


@dataclasses.dataclass(frozen=True)
class Duplicate:
    """Two entities that may be one. A list of these is valid as `merged` in `update`.

    Attributes:
        into: the one with more facts, which would stay.
        likelihood: from 0 to 1, for a graph in which about one entity in a hundred is a duplicate.
        reasons: what speaks for it, and then what speaks against it.
    """

    id: str
    into: str
    name: str
    into_name: str
    likelihood: float
    reasons: tuple[str, ...]


def duplicates(model: Model, top_k: int = 50, kind: str | None = None) -> list[Duplicate]:
    """Pairs that may be one entity, the likeliest first. Those with a likelihood below 0.02 are left out.

    It compares names, descriptions, pictures, numbers and facts, and reads no trained vector.

    Args:
        kind: list only pairs with an entity of this kind. Entities of two kinds are never a pair.
    """
    require(model, Model, "model", "a Model")
    barred, graph = Limits(top_k=top_k, kind=kind).barred(model), model.graph
    comparison = Comparison(graph, model.known_index, spaces(model))
    odds, degree = comparison.log_odds, model.known_index.degree
    is_listed = (odds >= special.logit(LEAST_LIKELIHOOD)) & ~np.isin(comparison.pairs, barred).all(1)

    def worded(place: int) -> Duplicate:
        # One order for all entities, so that the rows never lead round in a circle.
        one, other = sorted(comparison.pairs[place].tolist(), key=lambda e: (degree[e], len(graph.descriptions[e]), -e))
        return Duplicate(
            graph.entities[one],
            graph.entities[other],
            graph.names[one],
            graph.names[other],
            float(special.expit(odds[place])),
            tuple(_reasons(comparison, place, one, other)) or ("They are alike in several small ways.",),
        )

    return [worded(place) for place in triples.top(np.where(is_listed, odds, -np.inf), top_k).tolist()]


def spaces(model: Model) -> dict[str, Inputs]:
    """The frozen features of the entities' text and pictures."""
    return {name: model.inputs[name] for name in ("text", "image") if name in model.identities}


def _reasons(comparison: Comparison, place: int, one: int, other: int) -> Iterator[str]:
    graph, features = comparison.graph, {name: own[place] for name, own in comparison.features.items()}
    left, right = (" ".join(own) for own in spelling.unshared(comparison.names[one], comparison.names[other]))
    difference = next((sort for sort in spelling.DIFFERENCES if features[f"name_{sort}"]), None)
    if difference in _NAMES:
        yield _NAMES[difference].format(left, right)
    elif features["name_likeness"] > 0.25:
        yield "The names are much alike."
    elif features.get("text_nearest", 0) > 0.3:
        yield "Their texts mean much the same."

    fewer, more = sorted((set(words.content_words(graph.descriptions[entity])) for entity in (one, other)), key=len)
    if fewer and fewer == more:
        yield "They have the same description."
    elif 2 * len(fewer & more) > len(fewer):
        yield f"One description has {_share(len(fewer & more), len(fewer), 'word')} of the other."
    if features.get("image_same", 0) > 0:
        yield "Their pictures are the same, or nearly."
    numbers, others = (comparison.numbers_of(entity) for entity in (one, other))
    if equal := [name for name in numbers if numbers[name] == others.get(name)]:
        yield f"They have the same {some(equal, 3)}."

    def shown(role: int, answer: int) -> str:
        relation, name = graph.relations[role % len(graph.relations)], graph.names[answer] or graph.entities[answer]
        return (
            f"—{relation}→ {clipped(name, 40)}" if role < len(graph.relations) else f"{clipped(name, 40)} —{relation}→"
        )

    facts = comparison.facts
    roles, answers = _facts_of(facts, one)
    if (is_shared := facts.contains(np.array(other), roles, answers)).any():
        rarest = np.where(is_shared, facts.answers(answers, facts.opposite(roles)).count, np.inf).argmin()
        example = (": " if is_shared.sum() == 1 else ", such as ") + shown(int(roles[rarest]), int(answers[rarest]))
        yield f"One has {_share(int(is_shared.sum()), len(roles), 'fact')} of the other{example}."

    if difference in (spelling.NUMBER, spelling.VARIANT, spelling.OTHER) and left and right:
        yield f"Against it: one name has “{left}” and the other “{right}”."
    if fewer and 2 * len(fewer & more) <= len(fewer):
        yield "Against it: the descriptions differ."
    if unequal := [name for name in numbers if numbers[name] != others.get(name, numbers[name])]:
        yield f"Against it: they differ in {some(unequal, 3)}."
    if features["facts_conflict"]:
        is_conflict = comparison.is_single[roles] & ~is_shared & (facts.answers(np.array(other), roles).count > 0)
        relations = dict.fromkeys(graph.relations[role % len(graph.relations)] for role in roles[is_conflict].tolist())
        yield f"Against it: they differ in {some(list(relations), 3)}."
    if features["related"]:
        yield "Against it: a fact links the two."


def _facts_of(facts: Facts, entity: int) -> tuple[np.ndarray, np.ndarray]:
    """The role and the answer of each."""
    first, last = facts.anchor.searchsorted([entity, entity + 1])
    return facts.role[first:last].repeat(facts.sizes[first:last]), facts.answer[
        facts.bounds[first] : facts.bounds[last]
    ]


def _share(part: int, whole: int, noun: str) -> str:
    if whole == 1:
        return f"the only {noun}"
    return f"all {whole:,} {noun}s" if part == whole else f"{part:,} of the {whole:,} {noun}s"
