"""Finding entities by free text, by a picture, or by nearness to another entity."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.triples import top
from mkge_jax.modalities.protocol import Context
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import choice
from mkge_jax.progress import some
from mkge_jax.serving import newcomer
from mkge_jax.serving.answers import Limits

_SAME, _ALIKE, _LEAST_SPREAD = 1 - 1e-5, 0.9, 0.01
_NAMED, _IDENTICAL, _DEVIATIONS = 2e4, 1e4, 8
"""In standard deviations. A score is the hyperbolic tangent of its prominence over the last of these."""


@dataclasses.dataclass(frozen=True)
class Match:
    """
    Attributes:
        score: how far it stands out, on one scale for text and pictures. It is 1 for an id, a name or the very same
            text or picture, and 0 for an average entity.
        by: which of the entity's parts was compared: its `name`, its `text` or its `image`.
        cosine: of that comparison. Those of different comparisons are on different scales.
    """

    entity: str
    name: str
    score: float
    by: str
    cosine: float = 1.0


class _Comparison(NamedTuple):
    by: str
    wanted: np.ndarray
    among: Inputs


def search(
    model: Model,
    text: str | None = None,
    images: Sequence[files.PathLike] = (),
    *,
    feature_dir: files.PathLike | None = None,
    **limits: Any,
) -> list[Match]:
    """The entities most like a text or some pictures, best first. An id or a name comes before all others.

    Text is compared with the entities' text, and pictures with their pictures. Under SigLIP, text also finds pictures
    and pictures find names. An entity is ranked by the comparison in which it stands out most.

    Args:
        limits: `top_k`, `kind`, `candidates` and `exclude`.
    """
    require(model, Model, "model", "a Model")
    require(text, (str, type(None)), "text", "text")
    wanted = Limits.of(limits)
    if not (text and text.strip()) and not images:
        raise UserError("Give a text or a picture to search for.")
    graph = newcomer.as_graph({"wanted": Entity(text or "", images=newcomer.picture_paths(images))})
    comparisons = _comparisons(model, graph, Context(choice.feature_folder(feature_dir)))
    named = model.entity_labels.spelled_like(text) if text else []
    if not comparisons and not named:
        readable = [name for name, encoder in model.identities.items() if encoder.name != choice.READY_MADE]
        encoders = f"it has an encoder only for {some(readable)}" if readable else "it has no word or encoder for it"
        raise UserError(f"The model has nothing to compare that with: no entity is so named, and {encoders}.")
    cosines, prominence = np.zeros((2, len(comparisons) + 1, len(model.entities)), np.float32)
    prominence[:] = -np.inf
    cosines[-1, named], prominence[-1, named] = 1, _NAMED
    for row, (_, vector, among) in enumerate(comparisons):
        cosines[row] = _cosines(among.values, vector)
        prominence[row, among.present] = _prominence(cosines[row, among.present])
    prominence[:, wanted.barred(model)] = -np.inf
    best, parts = top(prominence.max(0), wanted.top_k), [*(comparison.by for comparison in comparisons), "name"]
    scores = np.tanh(prominence[:, best].max(0) / _DEVIATIONS).tolist()
    return [
        Match(model.entities[entity], model.graph.names[entity], score, parts[row], float(cosines[row, entity]))
        for entity, score, row in zip(best, scores, prominence[:, best].argmax(0), strict=True)
    ]


def _prominence(cosines: np.ndarray) -> np.ndarray:
    """Standard deviations above the mean, after Fisher's transformation.

    That stretches cosines near 1. Otherwise a picture, which is rather like all pictures, could never stand out as
    much from them as its name does from other names.
    """
    usual = np.arctanh(cosines.clip(-_ALIKE, _ALIKE))
    deviations = (np.arctanh(cosines.clip(-_SAME, _SAME)) - usual.mean()) / max(usual.std(), _LEAST_SPREAD)
    return np.where(cosines >= _SAME, _IDENTICAL, deviations)


def _comparisons(model: Model, wanted: Graph, context: Context) -> list[_Comparison]:
    """Frozen features where the model keeps them, and otherwise the trained view."""
    found = []
    for name, inputs in model.inputs.items():
        modality = model.encoders.modality(name)
        own = modality.prepare(wanted, context)
        if context.skipped:
            raise UserError(f"Cannot use {some(context.skipped)}.")
        has_all_inputs = inputs.present.sum() == model.own_views.get(name, inputs).present.sum()
        if own.present[0] and has_all_inputs and name in model.likenesses:
            found.append(_Comparison(name, own.values[0], inputs))
        elif own.present[0] and model.has_vectors:
            found.append(_Comparison(name, model.encoders.encode(name, own).values[0], model.own_views[name]))
        if name in model.captions:
            if own.present[0]:
                found.append(_Comparison("name", own.values[0], model.captions[name]))
            if caption := modality.captions(wanted, context):
                found.append(_Comparison(name, caption.values[0], inputs))
    return found


def _cosines(table: np.ndarray, vector: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", table, table)) * np.linalg.norm(vector)
    return table @ vector / np.maximum(lengths, 1e-12)


def _shared(model: Model, entity: int) -> np.ndarray:
    """Without vectors: the mean of the cosines in facts, and in the text and pictures that the entity has."""
    index, of_facts = model.all_facts_index, np.zeros(len(model.entities), np.float32)
    _, others, cosines = index.terms.cosines(np.array([entity]))
    of_facts[others] = cosines
    spaces = [index.tables.directions[name].values for name, has in index.tables.has.items() if has[entity]]
    parts = [table @ table[entity] for table in spaces]
    return np.mean(parts + [of_facts] if len(others) or not parts else parts, axis=0)


def neighbours(model: Model, entity: int, top_k: int) -> list[tuple[str, float]]:
    cosines = _cosines(model.main_table, model.main_table[entity]) if model.has_vectors else _shared(model, entity)
    cosines[entity] = -np.inf
    return [(model.entities[other], float(cosines[other])) for other in top(cosines, top_k)]
