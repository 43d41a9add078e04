"""Pretrained word vectors: word2vec text or binary, and GloVe text."""

from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.io.formats import text


def read(path: Path, wanted: Container[str]) -> dict[str, np.ndarray]:
    """Vectors of the wanted words, which are lower case. `Paris` stands in only if `paris` is absent."""
    binary = text.stem_and_suffix(path)[1] == ".bin"
    vectors: dict[str, np.ndarray] = {}
    for place, word, numbers in _binary(path) if binary else _text(path):
        if word in wanted or word.lower() in wanted and word.lower() not in vectors:
            try:
                vector = np.frombuffer(numbers, "<f4") if isinstance(numbers, bytes) else np.array(numbers, "f4")
                vectors[word.lower()] = np.asarray_chkfinite(vector)
            except ValueError as error:
                raise UserError(f"{path}, {place}: {error}.") from error
    if not vectors:
        raise UserError(f"{path} has a vector for none of the words in the descriptions.")
    return vectors


def _text(path: Path) -> Iterator[tuple[str, str, list[str]]]:
    width = 0
    for number, line in enumerate(text.lines(path), 1):
        cells = line.strip(" \t\r\n").replace("\t", " ").split(" ")
        if not width and len(cells) == 2 and all(map(str.isdecimal, cells)):
            width = int(cells[1])
        elif cells != [""]:
            width = width or len(cells) - 1
            if not 0 < width < len(cells):
                raise UserError(f"{path}, line {number}: expected a word and {width or 'its'} numbers.")
            yield f"line {number}", " ".join(cells[:-width]), cells[-width:]


def _binary(path: Path) -> Iterator[tuple[str, str, bytes]]:
    with text.opened(path, "rb") as file:
        header = file.readline(100).split()
        if len(header) != 2 or not all(map(bytes.isdigit, header)):
            raise UserError(f"{path}, line 1: expected word2vec's count of words and of dimensions.")
        count, width = map(int, header)
        for number in range(1, count + 1):
            word = bytearray()
            while (byte := file.read(1)) not in (b" ", b""):
                word += byte
            numbers = file.read(4 * width)
            if len(numbers) != 4 * width:
                raise UserError(f"{path} ends at word {number:,} of {count:,}.")
            yield f"word {number}", word.strip().decode(errors="replace"), numbers
