"""The second step of a query: features of each pair of it and a candidate. Each is declared here, once.

Features come from stated facts alone, and none depends on which answers an evaluation filters out. A stored model
lists the names that its networks read, so a feature that changes its meaning needs a new name.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from mkge_jax.reranking import profiles
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.pairs import Pairs, PathCells
from mkge_jax.rules import mentions
from mkge_jax.rules.one_step import confidence_to_score

Compute = Callable[[Pairs], np.ndarray]
"""The result broadcasts to `[queries, places]`."""

_ALWAYS: dict[str, dict[str, Compute]] = {
    "prior": {
        "gap": lambda p: p.gap,
        "log softmax": lambda p: p.shortlist.log_softmax(p.gap),
    },
    "counts": {
        "times the answer": lambda p: np.log1p(p.times_the_answer),
        "ever the answer": lambda p: p.times_the_answer > 0,
        "share of the answers": lambda p: np.log((p.times_the_answer + 0.1) / p.relation_size),
        "candidate's own answers": lambda p: np.log1p(p.index.facts.answers(p.candidates, p.roles).count),
        "candidate's degree": lambda p: np.log1p(p.index.facts.degree[p.candidates]),
        "candidate is new": lambda p: p.index.is_new[p.candidates],
    },
    "kind": {
        "share": lambda p: np.log(p.of_candidate.share + 1e-3),
        "lift": lambda p: p.of_candidate.lift,
        "least lift": lambda p: p.of_candidate.least_lift,
        "misfit": lambda p: p.of_candidate.is_misfit,
    },
    "query": {
        "is the anchor": lambda p: p.candidates == p.anchors,
        "known answers": lambda p: np.log1p(p.known_answers),
        "has answers": lambda p: p.known_answers > 0,
        "times the anchor is an answer": lambda p: np.log1p(p.index.facts.answers(p.anchors, p.opposite).count),
        "degree": lambda p: np.log1p(p.index.facts.degree[p.anchors]),
        "is new": lambda p: p.index.is_new[p.anchors],
        "lift": lambda p: p.of_anchor.lift,
        "need": lambda p: np.log(p.index.affinities.need(p.roles[:, 0], p.anchors) + 1e-6),
        "facts of the relation": lambda p: np.log(p.relation_size),
        "answers for each anchor": lambda p: np.log(p.relation_size / (p.index.facts.holders[p.roles] + 1)),
        "anchors for each answer": lambda p: np.log(p.relation_size / (p.index.facts.holders[p.opposite] + 1)),
    },
}
_OF_VECTORS: dict[str, Compute] = {
    "present": lambda p: np.ones((1, 1)),
    "score": lambda p: p.score,
    "log softmax": lambda p: p.score - p.normaliser[:, None],
    "among the listed": lambda p: p.shortlist.log_softmax(p.score),
    "rank": lambda p: p.shortlist.log_rank(p.score),
}


def _earliness(pairs: Pairs, by_candidate: bool) -> np.ndarray:
    """How early in a description the other end is mentioned."""
    links = pairs.links
    is_wanted = (links.sort >= mentions.MENTION) & (links.by_candidate == by_candidate)
    return links.cells.max((mentions.SORTS - links.sort) * is_wanted)


def _path_share(pairs: Pairs, of_best: bool) -> np.ndarray:
    support, shortlist = np.sum([*pairs.path_support.values()], axis=0), pairs.shortlist
    whole = shortlist.best(support) if of_best else support.sum(1, where=shortlist.listed, keepdims=True)
    return support / (whole + 1e-3)


_OF_RULES: dict[str, dict[str, Compute]] = {
    "prior": {"pull": lambda p: p.pull, "bonus": lambda p: np.maximum(p.bonus, 0)},
    "counts": {
        "candidate's need": lambda p: np.log(p.index.affinities.need(p.opposite[:, 0], p.candidates).clip(0.01, 1))
    },
    "link": {
        "confidence": lambda p: confidence_to_score(p.links.cells.max(p.links.matches.confidence * (p.links.sort < 0))),
        "count": lambda p: np.log1p(p.links.cells.sum(p.links.sort < 0)),
    },
    "mention": {
        "confidence": lambda p: confidence_to_score(
            p.links.cells.max(p.links.matches.confidence * (p.links.sort >= 0))
        ),
        "summed": lambda p: confidence_to_score(p.links.cells.sum(p.links.matches.confidence * (p.links.sort >= 0))),
        "same name": lambda p: p.links.cells.max(p.links.sort == mentions.SAME_NAME),
        "in the name": lambda p: p.links.cells.max(p.links.sort == mentions.ENDS_IN_NAME),
        "same stem": lambda p: p.links.cells.max(p.links.sort == mentions.SAME_STEM),
        "by the anchor": lambda p: _earliness(p, by_candidate=False),
        "by the candidate": lambda p: _earliness(p, by_candidate=True),
    },
    "paths": {
        "share": lambda p: np.sqrt(_path_share(p, of_best=False)),
        "to the best": lambda p: _path_share(p, of_best=True),
    },
}
_OF_EACH_LENGTH: dict[str, Callable[[PathCells], np.ndarray]] = {
    "best": lambda p: confidence_to_score(p.cells.max(p.confidence)),
    "best weighed": lambda p: confidence_to_score(10 * p.cells.max(p.confidence * p.weight)),
    "summed": lambda p: confidence_to_score(p.cells.sum(p.confidence * np.sqrt(p.weight))),
    "weighed": lambda p: confidence_to_score(10 * p.cells.sum(p.confidence * p.weight)),
    "squared": lambda p: confidence_to_score(10 * p.cells.sum(p.confidence**2)),
    "count": lambda p: np.log1p(p.cells.sum(None)),
    "any": lambda p: np.log1p(10 * p.cells.sum(np.sqrt(p.weight))),
}
_OF_NUMBERS: dict[str, Compute] = {
    "mean": lambda p: p.number_odds.sum(-1) / np.maximum(np.sum(p.number_odds != 0, -1), 1),
    "sum": lambda p: p.number_odds.sum(-1),
    "best": lambda p: p.number_odds.max(-1),
    "worst": lambda p: p.number_odds.min(-1),
    "count": lambda p: np.log1p(np.sum(p.number_odds != 0, -1)),
}
# `Pairs.shared` has these.
_OF_SHARED_FACTS = (
    "cosine",
    "nearest voter",
    "votes",
    "share of the votes",
    "near votes",
    "share of the near votes",
    "share of the diluted votes",
    "best rule",
    "best proven rule",
    "mean rule",
    "squared rules",
    "cosine with the answers",
    "best rule of the answers",
    "squared rules of the answers",
    "voters",
    "near voters",
)
_SHARED_AND_RELATIVE = (
    "cosine",
    "nearest voter",
    "near votes",
    "best rule",
    "mean rule",
    "squared rules",
    "cosine with the answers",
)
# `comparisons` measures these.
_OF_EACH_SPACE = ("direct", "holders max", "holders mean", "holders vote", "answers max", "answers mean")
_OF_NEIGHBOURS = ("neighbour mean", "neighbour mean to candidate", "anchor to neighbour mean")
_ALSO_RELATIVE = ("reversed", "content alone", "structure alone", "direct", "holders max")


def _measured(group: str, names: Sequence[str]) -> dict[str, Compute]:
    def read(name: str, is_relative: bool, pairs: Pairs) -> np.ndarray:
        values = pairs.compared[group, name]
        return values - pairs.shortlist.best(values) if is_relative else values

    features: dict[str, Compute] = {name: functools.partial(read, name, False) for name in names}
    for name in sorted(set(names) & set(_ALSO_RELATIVE)):
        features[f"{name}, to the best"] = functools.partial(read, name, True)
    return features


def _of_shared_facts() -> dict[str, Compute]:
    def on_a_log_scale(name: str, pairs: Pairs) -> np.ndarray:
        return np.log1p(100 * pairs.shared[name])

    def to_the_best(name: str, pairs: Pairs) -> np.ndarray:
        return np.minimum(pairs.shared[name] / (pairs.shortlist.best(pairs.shared[name]) + 1e-6), 1)

    features: dict[str, Compute] = {name: functools.partial(on_a_log_scale, name) for name in _OF_SHARED_FACTS}
    return features | {f"{name}, to the best": functools.partial(to_the_best, name) for name in _SHARED_AND_RELATIVE}


def _of_the_role(group: str, names: Sequence[str]) -> dict[str, Compute]:
    return {name: functools.partial(lambda name, pairs: pairs.profile[group, name], name) for name in names}


def _of_length(steps: int) -> dict[str, Compute]:
    def read(compute: Callable[[PathCells], np.ndarray], pairs: Pairs) -> np.ndarray:
        return compute(pairs.paths[steps])

    return {f"{name} of {steps} steps": functools.partial(read, compute) for name, compute in _OF_EACH_LENGTH.items()}


def _on_a_log_scale(predictions: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(predictions, 0) / 0.02)


def _of_the_ridge(modality: str, end: str) -> dict[str, Compute]:
    def to_the_best(pairs: Pairs) -> np.ndarray:
        values = pairs.predictions[modality, end]
        return (values - pairs.shortlist.best(values)).clip(-1, 1)

    return {
        f"ridge of the {end}": lambda p: _on_a_log_scale(p.predictions[modality, end]),
        f"ridge of the {end}, to the best": to_the_best,
    }


def _of_modality(name: str, index: Index) -> Iterator[tuple[str, Mapping[str, Compute]]]:
    yield name, _measured(name, _OF_NEIGHBOURS)
    yield "query", {f"anchor has {name}": lambda p: p.index.tables.has[name][p.anchors][..., 0]}
    yield "query", {f"candidate has {name}": lambda p: p.index.tables.has[name][p.candidates][..., 0]}
    if name in index.classifiers:
        yield name, {"ridge": lambda p: p.predictions[name, "new end"].clip(-1, 2)}
        yield name, {"log ridge": lambda p: _on_a_log_scale(p.predictions[name, "new end"])}
        yield name, _of_the_ridge(name, "anchor") | _of_the_ridge(name, "candidate")


def _groups(index: Index) -> Iterator[tuple[str, Mapping[str, Compute]]]:
    yield from _ALWAYS.items()
    if index.has_vectors:
        yield "vectors", _OF_VECTORS
    if not (index.mined and index.walker):
        return
    yield from _OF_RULES.items()
    yield "shared facts", _of_shared_facts()
    yield "relation", _of_the_role("relation", profiles.OF_COUNTS)
    for steps in range(2, len(index.walker.steps) + 1):
        yield "paths", _of_length(steps)
    if index.mined.differences:
        yield "numbers", _OF_NUMBERS
    if index.has_vectors:
        alone = () if index.tables.content is None else ("content alone", "structure alone")
        yield "vectors", _measured("vectors", ("reversed", *alone))
    for space in index.tables.directions:
        yield space, _measured(space, _OF_EACH_SPACE) | _of_the_role(space, profiles.OF_EACH_SPACE)
    for modality in index.tables.has:
        yield from _of_modality(modality, index)


def declared(index: Index) -> dict[str, Compute]:
    """The features that an index has, by their full names."""
    return {f"{group}: {name}": how for group, part in _groups(index) for name, how in part.items()}


class Described:
    """The features of some pairs, by name. Each is computed when it is first read."""

    def __init__(self, pairs: Pairs):
        self.pairs, self.declared, self._values = pairs, declared(pairs.index), dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._values:
            self._values[name] = self.declared[name](self.pairs)
        return self._values[name]

    def stacked(self, names: Sequence[str]) -> np.ndarray:
        """`float32[queries, places, names]`."""
        result = np.empty((len(names), *self.pairs.candidates.shape), np.float32)
        for row, name in zip(result, names, strict=True):
            row[...] = self[name]
        return np.ascontiguousarray(np.moveaxis(result, 0, -1))
