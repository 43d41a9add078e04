"""The one place that knows the built-in modalities by name: it makes them from settings and from stored models."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mkge_jax.config import Config
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.errors import UserError, require
from mkge_jax.graph.graph import Graph
from mkge_jax.modalities.frozen import FrozenText, Pictures
from mkge_jax.modalities.numeric import Numeric, choose_attributes
from mkge_jax.modalities.protocol import Modality
from mkge_jax.modalities.structure import Structure
from mkge_jax.modalities.text_cnn import TextCnn
from mkge_jax.pretrained import choice
from mkge_jax.pretrained.identity import Identity
from mkge_jax.settings import MODALITIES, STRUCTURE, EncoderSettings

_FROZEN: dict[str, type[FrozenText] | type[Pictures]] = {"text": FrozenText, "image": Pictures}
_ENCODER_SETTINGS = {"text": ("text_encoder", "word_vectors"), "image": ("image_encoder", "image_weights")}
_RESERVED = (*MODALITIES, "words", "relation", "relations", "entities", "fused")


def check(modalities: Sequence[Any]) -> None:
    """Refuses a user's modality that is none, or whose name is taken."""
    taken = set(_RESERVED)
    for modality in modalities:
        if not isinstance(modality, str):
            require(modality, Modality, "modalities", "names and mkge_jax.Modality objects")
            if modality.name in taken or not modality.name.isidentifier():
                raise UserError(f"A modality cannot be called {modality.name!r}. Give it a one-word name of its own.")
            taken.add(modality.name)


def refuse_unused_encoders(graph: Graph, modalities: Sequence[str], given: Mapping[str, Any]) -> None:
    for modality, ready in graph.features.items():
        for name in _ENCODER_SETTINGS[modality]:
            if given.get(name) and modality in modalities:
                raise UserError(
                    f"--{name} would go unused, since {ready.source} holds {modality} features. Drop one of them."
                )


def has_inputs(modality: str | Modality, graph: Graph) -> bool:
    """Whether training will have anything to read for a modality, as far as is known without computing features."""
    if isinstance(modality, str) and modality in graph.features:
        return bool(graph.features[modality].inputs.present[graph.trained].any())
    if modality == "text":
        return any(itertools.compress(graph.texts, graph.trained))
    if modality == "image":
        return bool(graph.trained[list(graph.pictures)].any())
    return modality != "numeric" or len(graph.attributes.value) > 0 and bool(choose_attributes(graph)[0])


def encoders(
    config: Config, graph: Graph, feature_dir: Path, recorded: Mapping[str, Identity] | None = None
) -> dict[str, Identity]:
    """The frozen encoder of each modality that needs one. `recorded` are those of the run being resumed."""
    chosen, recorded = {}, recorded or {}
    for name in _FROZEN:
        if name not in config.modalities:
            continue
        if name in graph.features:
            chosen[name] = Identity(choice.READY_MADE, graph.features[name].digest)
        elif name == "text":
            if config.text_encoder != "cnn":
                chosen[name] = choice.text_encoder(config, recorded.get(name))
        elif named := choice.image_encoder(config, recorded.get(name)):
            chosen[name] = named
        elif config.preset == "paper":
            chosen[name] = choice.papers_image_encoder(graph, feature_dir)
        else:
            chosen[name] = choice.default_image_encoder(graph)
    return chosen


def for_graph(config: Config, graph: Graph, encoders: Mapping[str, Identity]) -> list[Modality]:
    """The run's modalities, each having taken from the graph what it needs, such as a vocabulary."""

    def make(name: str) -> Modality:
        if name == STRUCTURE:
            return Structure(start_small=Scorer.of(config).kind == "dot" and config.loss == "softmax")
        if name in encoders:
            return _FROZEN[name](config.hidden, config.feature_dropout, encoders[name])
        if name == "text":
            return TextCnn.for_graph(config, graph)
        return Numeric.for_graph(config.hidden, graph)

    return [make(chosen) if isinstance(chosen, str) else chosen for chosen in config.modalities]


def restore(config: Config, states: Mapping[str, Mapping[str, Any]]) -> list[Modality]:
    """The modalities of a stored model, from their `state`."""

    def make(name: str, state: Mapping[str, Any]) -> Modality:
        if name == STRUCTURE:
            return Structure()
        if "encoder" in state:
            return _FROZEN[name](config.hidden, config.feature_dropout, Identity.from_json(state["encoder"]))
        if name == "text":
            return TextCnn(config, state["vocabulary"])
        return Numeric(state["hidden"], 0.0, state["attributes"], state["quantiles"])

    return [make(chosen, states[chosen]) if isinstance(chosen, str) else chosen for chosen in config.modalities]


def relocate(modality: Modality, given: Mapping[str, Any]) -> Modality:
    """The modality with its encoder as the `given` settings name it: at a new place, or as a function."""
    own = {name: given[name] for name in _ENCODER_SETTINGS.get(modality.name, ()) if given.get(name)}
    if not own or not isinstance(modality, FrozenText | Pictures):
        return modality
    choose = choice.text_encoder if modality.name == "text" else choice.image_encoder
    encoder = choose(EncoderSettings(**own, text_prompt=modality.encoder.prompt), modality.encoder)
    if encoder is None or encoder != modality.encoder:
        raise UserError(f"The model's {modality.name} encoder is {modality.encoder}, not {encoder}.")
    return dataclasses.replace(modality, encoder=encoder)
