"""The Text-CNN's input: word ids, from 1, padded with 0."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mkge_jax.graph import words
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io import word_vectors
from mkge_jax.progress import log


def build(
    texts: Sequence[str], trained: np.ndarray, max_words: int, vectors_file: str
) -> tuple[list[str], np.ndarray | None]:
    """The words that will have a meaning: those of trained entities, and those with a pretrained vector.

    Returns:
        The words, and with a `vectors_file` their vectors, NaN for a word that the file lacks.
    """
    split = [words.content_words(text)[:max_words] for text in texts]
    known = {word for entity in np.flatnonzero(trained) for word in split[entity]}
    if not vectors_file:
        return sorted(known), None
    wanted = {word for description in split for word in description}
    found = word_vectors.read(Path(vectors_file).expanduser(), wanted)
    log.info(
        "Word vectors cover %s of %s words (%.0f%%).",
        f"{len(found):,}",
        f"{len(wanted):,}",
        100 * len(found) / len(wanted),
    )
    vocabulary = sorted(known | found.keys())
    lacking = np.full_like(next(iter(found.values())), np.nan)
    return vocabulary, np.stack([found.get(word, lacking) for word in vocabulary])


def encode(texts: Sequence[str], vocabulary: Sequence[str], max_words: int) -> Inputs:
    """Unknown words are dropped. A description with no known word counts as missing."""
    ids = {word: number for number, word in enumerate(vocabulary, 1)}
    split = [words.content_words(text) for text in texts]
    if cut := sum(len(description) > max_words for description in split):
        log.warning("%s descriptions are cut to their first %d words (--max_words).", f"{cut:,}", max_words)
    rows = [[ids[word] for word in description[:max_words] if word in ids] for description in split]
    tokens = np.zeros((len(rows), max([1, *map(len, rows)])), np.int32)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = row
    return Inputs(tokens, tokens[:, 0] > 0)
