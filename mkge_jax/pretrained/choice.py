"""Which frozen encoder a run uses, and where its features are kept."""

from pathlib import Path

from mkge_jax import files
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Graph
from mkge_jax.pretrained import identity, store
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log
from mkge_jax.settings import EncoderSettings

READY_MADE = "ready-made"
_SIGLIP_INPUTS = 30_000


def feature_folder(feature_dir: files.PathLike | None) -> Path:
    if feature_dir and files.is_remote(feature_dir):
        raise UserError("--feature_dir must be a local or mounted folder.")
    return Path(feature_dir).expanduser() if feature_dir else files.cache_dir() / "features"


def text_encoder(settings: EncoderSettings, recorded: Identity | None) -> Identity:
    """`recorded` is the encoder of the run being resumed. It stays unless a setting names another."""
    if recorded and settings.text_encoder == recorded.name and settings.text_prompt in ("", recorded.prompt):
        return recorded
    return identity.resolve(settings.text_encoder, prompt=settings.text_prompt)


def image_encoder(settings: EncoderSettings, recorded: Identity | None) -> Identity | None:
    """The encoder that the settings name, or else the resumed run's. None leaves the choice to the preset."""
    if settings.image_weights:
        return identity.resolve("alexnet", settings.image_weights)
    if recorded and settings.image_encoder in ("", recorded.name):
        return identity.with_own_preprocessing(recorded)
    return identity.resolve(settings.image_encoder) if settings.image_encoder else None


def default_image_encoder(graph: Graph) -> Identity:
    """SigLIP is the more accurate, but it is slower and encodes every name too."""
    if _came_with_dinov2(graph):
        return identity.PINNED["dinov2"]
    if len(graph.entities) + sum(map(len, graph.pictures.values())) <= _SIGLIP_INPUTS:
        return identity.PINNED["siglip"]
    log.info("Images: DINOv2, which is quicker on a graph this large. --image_encoder=siglip is more accurate.")
    return identity.PINNED["dinov2"]


def _came_with_dinov2(graph: Graph) -> bool:
    return bool(graph.shipped_features and (graph.shipped_features / identity.PINNED["dinov2"].slug).is_dir())


def papers_image_encoder(graph: Graph, feature_dir: Path) -> Identity:
    """An AlexNet whose features are in `feature_dir`; else DINOv2 if its features came with the graph; else AlexNet."""
    from mkge_jax.io import picture_decoding

    published = identity.resolve("alexnet")
    first_pictures = dict(list(graph.pictures.items())[:3])
    keys = {key for found in picture_decoding.usable(first_pictures, lambda image: None) for key in found.keys}
    computed = [
        found for found in store.identities(feature_dir, "alexnet") if keys & store.Store(feature_dir, found).keys
    ]
    if published in computed:
        return published
    if len(computed) > 1:
        raise UserError(f"{feature_dir} holds the features of several AlexNets. Choose one with --image_weights.")
    if computed:
        log.info("Images: AlexNet's features in %s, from the weights in %s.", feature_dir, computed[0].location)
        return computed[0]
    return identity.PINNED["dinov2"] if _came_with_dinov2(graph) else published
