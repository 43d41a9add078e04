"""The frozen features of a table's texts and pictures. They are those of training, and share its store."""

import dataclasses

from mkge_jax import files, pipeline
from mkge_jax.config import Config
from mkge_jax.filling.rows import CAPTIONS
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context
from mkge_jax.pretrained import choice


def of(graph: Graph, config: Config, feature_dir: files.PathLike | None) -> dict[str, Inputs]:
    """By modality, for each entity. Where the values' names are the only text, no encoder is needed."""
    context, values = Context(choice.feature_folder(feature_dir)), set(graph.relations)
    wanted = set(graph.modalities) & set(config.modality_names)
    if "text" not in graph.features and all(
        kind in values for kind, text in zip(graph.kinds, graph.texts, strict=True) if text
    ):
        wanted.discard("text")
    if not wanted & {"text", "image"}:
        return {}
    encoders = catalogue.encoders(dataclasses.replace(config, modalities=tuple(wanted)), graph, context.feature_dir)
    if not encoders:
        return {}
    features = {}
    for modality, inputs in pipeline.prepare(
        dataclasses.replace(config, modalities=tuple(encoders)), graph, encoders, context
    ).items():
        features[modality.name] = inputs
        if (captions := modality.captions(graph, context)) is not None:
            features[CAPTIONS] = captions
    return {name: own for name, own in features.items() if own.present.any()}
