"""Choosing each modality's encoder, and gathering the inputs of a graph's entities."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from mkge_jax import files
from mkge_jax.config import Config
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Graph
from mkge_jax.io import picture_decoding
from mkge_jax.pretrained import extraction, identity, store
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log, some

READY_MADE = "ready-made"


@dataclasses.dataclass(frozen=True)
class Features:
    """Frozen features by modality, the picture files that could not be used, and a digest of those that were."""

    inputs: dict[str, extraction.Inputs]
    skipped: list[str]
    pictures: str


def folder(feature_dir: files.PathLike | None) -> Path:
    if feature_dir and files.is_remote(feature_dir):
        raise UserError("--feature_dir must be a local or mounted folder.")
    return Path(feature_dir).expanduser() if feature_dir else files.cache_dir() / "features"


def choose(
    config: Config, graph: Graph, root: Path, recorded: Mapping[str, Identity] | None = None, stand_in: bool = True
) -> dict[str, Identity]:
    """The frozen encoder of each modality that needs one.

    Args:
        recorded: the encoders of the run being resumed. They stay unless a setting names another.
        stand_in: whether features that came with the data may stand in for AlexNet's.
    """
    chosen, recorded = {}, recorded or {}
    for modality in set(config.modalities) & {"text", "image"}:
        name = (
            config.text_encoder
            if modality == "text"
            else config.image_encoder or "alexnet" * bool(config.image_weights)
        )
        earlier = recorded.get(modality)
        if modality in graph.features:
            chosen[modality] = Identity(READY_MADE, graph.features[modality].digest)
        elif earlier and name in ("", earlier.name) and not (name == "alexnet" and config.image_weights):
            chosen[modality] = earlier
        elif name == "":
            chosen[modality] = (
                _alexnet(graph, root, stand_in) if config.preset == "paper" else identity.PINNED["dinov2"]
            )
        elif name != "cnn":
            chosen[modality] = identity.resolve(name, config.image_weights)
    return dict(sorted(chosen.items(), reverse=True))


def _alexnet(graph: Graph, root: Path, stand_in: bool) -> Identity:
    published = identity.resolve("alexnet")
    if not stand_in:
        return published
    sample = {
        key
        for found in picture_decoding.usable(dict(list(graph.pictures.items())[:3]), lambda image: None)
        for key in found.keys
    }
    computed = [found for found in store.identities(root, "alexnet") if sample & store.Store(root, found).keys]
    if published in computed:
        return published
    if len(computed) > 1:
        raise UserError(f"{root} holds the features of several AlexNets. Choose one with --image_weights.")
    if computed:
        log.info("Images: AlexNet's features in %s, from the weights in %s.", root, computed[0].location)
        return computed[0]
    dinov2 = identity.PINNED["dinov2"]
    return dinov2 if graph.shipped_features and (graph.shipped_features / dinov2.slug).is_dir() else published


def gather(graph: Graph, identities: Mapping[str, Identity], root: Path) -> Features:
    """Computes whatever is not yet stored under `root`."""
    inputs, skipped, digest = {}, list[str](), ""
    for modality, encoder in identities.items():
        if encoder.name == READY_MADE:
            inputs[modality] = graph.features[modality].inputs
        elif modality == "text":
            inputs[modality] = extraction.text_features(graph.texts, store.Store(root, encoder, graph.shipped_features))
        else:
            inputs[modality], skipped, digest = extraction.image_features(
                len(graph.entities), graph.pictures, store.Store(root, encoder, graph.shipped_features)
            )
    if skipped:
        log.warning("Skipped %d bad pictures (`inspect` lists all): %s", len(skipped), some(skipped))
    return Features(inputs, skipped, digest)
