"""One way in for every kind of data."""

from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.files import PathLike
from mkge_jax.graph import controls
from mkge_jax.graph.graph import Graph
from mkge_jax.io import assemble, feature_files, folders, named


def load_graph(
    data: PathLike,
    *,
    images: PathLike | None = None,
    entities: PathLike | None = None,
    columns: str | None = None,
    text_features: PathLike | None = None,
    image_features: PathLike | None = None,
    holdout: float = 0.1,
    split_seed: int = 0,
    unseen: str | None = None,
    shuffle_images: bool = False,
) -> Graph:
    """Reads a graph.

    Args:
        data: a folder, a triples file, `wordnet`, `wn9`, `wn18rr`, `fb15k237` or `tfds:NAME`.
            A name wins over a folder called the same; write that as `./wn9`.
        images: a picture folder or `tfds:NAME`, in place of the data's own `images`.
        entities: a table of ids, names and descriptions kept apart from the data.
        columns: the order in the triples files, such as `head,tail,relation`.
        text_features: ready-made features by label, `.npz` or safetensors; `image_features` likewise.
        holdout: the share of triples for each of valid and test, where the data lacks them.
        split_seed: the seed of that split.
        unseen: `text` or `image`: test on entities known only by that. See `controls.hide_entities`.
        shuffle_images: give each entity's pictures to another, as a control.
    """
    if not 0 <= holdout < 0.5:
        raise UserError(f"--holdout={holdout} must be at least 0 and below 0.5.")
    if split_seed < 0:
        raise UserError(f"--split_seed={split_seed} must be 0 or more.")
    parts = _read(data, columns)
    if entities:
        folders.describe(parts, Path(entities).expanduser())
    if images:
        parts.images = str(images)
    for modality, file in (("text", text_features), ("image", image_features)):
        if file:
            parts.features[modality] = feature_files.read(Path(file).expanduser())
    graph = assemble.assemble(parts, holdout, split_seed)
    if unseen:
        graph = controls.hide_entities(graph, unseen, split_seed)
    return controls.shuffle_pictures(graph, split_seed) if shuffle_images else graph


def _read(data: PathLike, columns: str | None) -> assemble.Parts:
    if data == "wordnet":
        return folders.read(named.BUNDLED, None)
    if isinstance(data, str) and data in named.DOWNLOADS:
        return named.read(data)
    if isinstance(data, str) and data.startswith("tfds:"):
        from mkge_jax.io import tfds

        return tfds.read(data.removeprefix("tfds:"))
    path = Path(data).expanduser()
    if not path.exists():
        known = ", ".join(["wordnet", *named.DOWNLOADS, "tfds:NAME"])
        raise UserError(f"--data={data} is not a folder, a file or one of {known}.")
    return folders.read(path, columns) if path.is_dir() else folders.read_file(path, columns)
