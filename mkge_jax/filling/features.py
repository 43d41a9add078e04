"""The frozen features of a table's texts and pictures. They are those of training, and share its store."""

import dataclasses
from collections.abc import Sequence

from mkge_jax import files, pipeline
from mkge_jax.config import Config
from mkge_jax.filling.rows import CAPTIONS
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io.wide import entities, roles
from mkge_jax.io.wide.sheets import Sheet
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context
from mkge_jax.pretrained import choice


def of(sheets: Sequence[Sheet], graph: Graph, config: Config, feature_dir: files.PathLike | None) -> dict[str, Inputs]:
    """By modality, for each entity. Where the values' names are the only text, no text encoder is needed."""
    has_text = "text" in graph.features or any(
        sheet.having(roles.TEXT) or any(entities.names(sheet)) for sheet in sheets
    )
    wanted = [name for name in graph.modalities if name in config.modality_names and (has_text or name != "text")]
    if not wanted:
        return {}
    context, features = Context(choice.feature_folder(feature_dir)), {}
    if encoders := catalogue.encoders(
        dataclasses.replace(config, modalities=tuple(wanted)), graph, context.feature_dir
    ):
        config = dataclasses.replace(config, modalities=tuple(encoders))
        for modality, inputs in pipeline.prepare(config, graph, encoders, context).items():
            features[modality.name] = inputs
            if (captions := modality.captions(graph, context)) is not None:
                features[CAPTIONS] = captions
    return {name: own for name, own in features.items() if own.present.any()}
