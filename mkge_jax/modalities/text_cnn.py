"""Text through the paper's Text-CNN (equations 1 to 4), whose word vectors are trained too."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import vocabulary
from mkge_jax.modalities.protocol import Batches, Context, Modality, Weights
from mkge_jax.settings import EncoderSettings

_NO_ROW = 2**30


@dataclasses.dataclass(frozen=True, eq=False)
class TextCnn(Modality):
    """An entity's input is its word ids, padded at the end with 0. Word `i` of `words` has id `i + 1`.

    Attributes:
        pretrained: vectors to start from, with NaN for a word that has none.
        places: in training, the words that a batch has room for. In the rare step that has more, the last
            descriptions, which belong to negatives, lose words.
    """

    settings: EncoderSettings
    words: Sequence[str]
    pretrained: np.ndarray | None = None
    places: int = 0
    name = "text"
    tables = ("words",)

    @classmethod
    def for_graph(cls, settings: EncoderSettings, graph: Graph) -> "TextCnn":
        return cls(settings, *vocabulary.build(graph.texts, graph.trained, settings.max_words, settings.word_vectors))

    @property
    def by_word(self) -> bool:
        """Whether a batch has so many words that it is cheaper to work through the vocabulary."""
        return len(self.words) + 1 < self.places

    def prepare(self, graph: Graph, context: Context) -> Inputs:
        inputs = vocabulary.encode(graph.texts, self.words, self.settings.max_words)
        context.digests["vocabulary"] = hashlib.sha256(inputs.values.tobytes()).hexdigest()[:16]
        return inputs

    def init(self, key: jax.Array, values: np.ndarray, dim: int) -> Weights:
        from mkge_jax.modalities import layers

        width = self.settings.word_dim if self.pretrained is None else self.pretrained.shape[1]
        example = jnp.zeros((1, width)), layers.pack(jnp.ones((1, 1), jnp.int32), 1)
        return {
            "words": 0.02 * jax.random.normal(jax.random.fold_in(key, 2), (len(self.words) + 1, width)),
            "text": layers.TextCNN(dim, self.settings.windows).init(jax.random.fold_in(key, 3), *example)["params"],
        }

    def start(self, inputs: Inputs) -> Weights:
        return {} if self.pretrained is None else {"words": np.pad(self.pretrained, ((1, 0), (0, 0)))}

    def carried_over(self, earlier: Modality, params: Weights) -> Weights:
        if not isinstance(earlier, TextCnn):
            return {}
        row = {word: number for number, word in enumerate(earlier.words, 1)}
        table = np.concatenate([params["words"], np.full_like(params["words"][:1], np.nan)])
        return {"words": table[[0, *(row.get(word, -1) for word in self.words)]], "text": params["text"]}

    def for_batches(self, inputs: Inputs, batches: Batches) -> "TextCnn":
        return dataclasses.replace(self, places=batches.room((inputs.values > 0).sum(1)))

    def rows(self, values: jax.Array) -> dict[str, jax.Array]:
        ids = self._packed(values).words
        if self.by_word:
            ids = jnp.full(len(self.words) + 1, _NO_ROW).at[ids].set(ids)
        return {"words": ids}

    def apply(self, params: Weights, values: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        from mkge_jax.modalities import layers

        windows = self.settings.windows
        dim = sum(len(params["text"][f"bias{number}"]) for number in range(len(windows)))
        module = layers.TextCNN(dim, windows)
        return jnp.asarray(
            module.apply({"params": params["text"]}, params["words"], self._packed(values), self.by_word)
        )

    def state(self) -> dict[str, Any]:
        return {"vocabulary": list(self.words)}

    def _packed(self, values: jax.Array) -> Any:
        from mkge_jax.modalities import layers

        return layers.pack(values, self.places or values.size)
