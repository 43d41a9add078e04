"""UTF-8 text files, plain or in `.gz`."""

import contextlib
import functools
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError

MAX_LINE = 4_000_000
"""Characters in a line."""


def stem_and_suffix(path: Path) -> tuple[str, str]:
    """Both in lower case, looking through `.gz`."""
    name = Path(path.name.lower().removesuffix(".gz"))
    return name.stem, name.suffix


@contextlib.contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[Any]:
    """`open`, looking through `.gz`."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a complete gzip file: {error}.") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def lines(path: Path) -> Iterator[str]:
    """The lines of a file, with their line ends."""
    with opened(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(functools.partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, line {number}: longer than {MAX_LINE:,} characters.")
            if "\0" in line or not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
            yield line


def content(path: Path) -> bytes:
    """The whole file without its byte-order mark. It refuses what `lines` refuses, and is far quicker."""
    with opened(path, "rb") as file:
        data = file.read().removeprefix(b"\xef\xbb\xbf")
    if not _is_sound(data):
        for _ in lines(path):  # This finds the line to blame.
            pass
    return data


def start(path: Path) -> str:
    """Enough of a file to tell its format."""
    with opened(path, "rb") as file:
        return file.read(2**15).decode("utf-8-sig", errors="replace")


def document(path: Path) -> str:
    """The whole text of a format such as JSON, which may all be on one line."""
    with opened(path, "rb") as file:
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from error


def _is_sound(data: bytes) -> bool:
    step = MAX_LINE // 2
    if b"\0" in data or any(data.find(b"\n", at, at + step) < 0 for at in range(0, len(data) - step, step)):
        return False
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
