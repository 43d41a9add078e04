"""Writing files whole or not at all, and fetching them by checksum."""

import contextlib
import hashlib
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from mkge_jax.errors import UserError, require

if TYPE_CHECKING:  # It is slow to import, and a question to a local model needs none of it.
    from etils import epath

PathLike = str | os.PathLike[str]


def cache_dir() -> Path:
    """Where downloads, compiled programs and, by default, features are kept."""
    return Path(os.environ.get("MKGE_CACHE") or platformdirs.user_cache_dir("mkge_jax"))


def absolute(path: PathLike) -> str:
    """An absolute local path with `~` expanded, or a `gs://` address as it is."""
    require(path, (str, os.PathLike), "workdir", "a path")
    return os.fspath(path if is_remote(path) else Path(path).expanduser().absolute())


def locate(path: PathLike) -> "epath.Path":
    """`absolute`, as a path that works in either place."""
    from etils import epath

    return epath.Path(absolute(path))


def exists(path: PathLike) -> bool:
    return locate(path).exists() if is_remote(path) else Path(path).exists()


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def can_write_in(folder: PathLike) -> bool:
    """Whether files can be made in a local folder, which is created if it is missing."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


@contextlib.contextmanager
def _owning(scratch: Path) -> Iterator[None]:
    """Locks a scratch file, and removes it at the end. The system releases the lock if the process is killed.

    Raises:
        TimeoutError: a live writer holds the lock.
    """
    import filelock

    lock = scratch.with_suffix(".lock")
    with filelock.FileLock(lock, timeout=0):
        try:
            yield
        finally:
            scratch.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Windows cannot remove an open file.
                lock.unlink()


def _remove_abandoned(folder: Path) -> None:
    """Removes the scratch files of killed writers. A writer takes its lock before it makes the file."""
    for scratch in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with contextlib.suppress(OSError), _owning(scratch):  # It may be in use, or another user's.
            pass


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    with _owning(scratch):
        scratch.touch()
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)


def write(path: PathLike, content: bytes | str) -> None:
    """Replaces a file in one step, so that a crash or a full disk leaves the old one."""
    data = content.encode() if isinstance(content, str) else content
    if is_remote(path):
        locate(path).write_bytes(data)  # An object appears only once its upload is complete.
    else:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(data)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, path: Path, checksum: str) -> Path:
    """Fetches `url` to `path` once. `checksum` is the file's SHA-256, or the start of it.

    Raises:
        ConnectionError: the file is not there and could not be fetched.
    """
    import pooch

    def verify(file: Path, remedy: str) -> None:
        if not sha256(file).startswith(checksum):
            raise UserError(f"{remedy}: its SHA-256 does not start with {checksum}.")

    if path.exists():
        verify(path, f"Delete or replace {path}")
        return path
    with replacing(path) as scratch:
        try:
            pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)(url, str(scratch), None)
        except OSError as error:
            if error.errno is not None:  # The disk's fault, not the network's.
                raise
            raise ConnectionError(f"Could not download {url} ({type(error).__name__}).") from error
        verify(scratch, f"{url} sent another file than expected")
    return path


def tsv_line(cells: Iterable[object]) -> str:
    """TSV has no quoting, so a tab or line break within a cell becomes a space."""
    return "\t".join(re.sub("[\t\r\n]", " ", str(cell)) for cell in cells)
