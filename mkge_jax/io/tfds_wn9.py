"""The paper's data set as a TFDS builder. It needs no TensorFlow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from mkge_jax.files import PathLike
from mkge_jax.graph.graph import Graph
from mkge_jax.io import assemble, locations, picture_decoding
from mkge_jax.io.parts import Parts

_Examples = Iterator[tuple[int, dict[str, Any]]]


class Wn9Img(tfds.core.GeneratorBasedBuilder):
    """WN9-IMG with WordNet glosses and, given an ImageNet folder, up to 10 pictures for each entity.

    TFDS gives every split the same features. Examples of `train`, `validation` and `test` fill head,
    relation and tail. Those of `entities` fill head, name, description and images (the files' bytes).

    Args:
        imagenet: a folder of `<wnid>/…`, `<wnid>.tar` or `<wnid>_<n>.JPEG`.
        source: where the triples and glosses come from: a name, a folder or a file, as for `load_graph`.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, imagenet: PathLike | None = None, source: PathLike = "wn9", **kwargs: Any):
        self._imagenet, self._source = imagenet, source
        super().__init__(**{"file_format": "array_record", **kwargs})

    def _info(self) -> Any:
        texts = {name: tfds.features.Text() for name in ("head", "relation", "tail", "name", "description")}
        pictures = tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.str_))
        return tfds.core.DatasetInfo(
            builder=self,
            description="WN9-IMG (Xie et al. 2017) with Princeton WordNet 3.0 glosses.",
            features=tfds.features.FeaturesDict({**texts, "images": pictures}),
            homepage="https://github.com/thunlp/IKRL",
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, _Examples]:
        parts = Parts()
        locations.read(parts, self._source)
        if self._imagenet:
            parts.images = str(self._imagenet)
        graph = assemble.assemble(parts, holdout=0.1, seed=0)
        splits = {"train": graph.train, "validation": graph.valid, "test": graph.test}
        examples = {name: self._generate_examples(graph, rows) for name, rows in splits.items()}
        return examples | {"entities": _entities(graph)}

    def _generate_examples(self, graph: Graph, rows: np.ndarray) -> _Examples:
        for key, (h, r, t) in enumerate(rows.tolist()):
            yield key, _example(head=graph.entities[h], relation=graph.relations[r], tail=graph.entities[t])


def prepare() -> None:
    """Prepares the data set without pictures, and without asking TFDS's own servers for it."""
    Wn9Img().download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


def _example(**given: Any) -> dict[str, Any]:
    return {"head": "", "relation": "", "tail": "", "name": "", "description": "", "images": []} | given


def _entities(graph: Graph) -> _Examples:
    for key, label in enumerate(graph.entities):
        files = [picture.read() for picture in graph.pictures.get(key, [])[: picture_decoding.MAX_PER_ENTITY]]
        yield (key, _example(head=label, name=graph.names[key], description=graph.descriptions[key], images=files))
