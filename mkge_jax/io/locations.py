"""Data that is given by a name or a path."""

from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.files import PathLike
from mkge_jax.io import folders, named
from mkge_jax.io.parts import Parts


def read(parts: Parts, data: PathLike, columns: str | None = None) -> None:
    """Reads the bundled graph, a download, a folder or a file. A name wins over a folder called the same."""
    path = Path(data).expanduser()
    if data == "wordnet":
        folders.read(parts, named.BUNDLED, None)
    elif isinstance(data, str) and data in named.DOWNLOADS:
        named.read(parts, data)
    elif data == "" or not path.exists():
        known = ", ".join(["wordnet", *named.DOWNLOADS, "tfds:NAME"])
        raise UserError(f"--data={data} is not a folder, a file or one of {known}.")
    elif path.is_dir():
        folders.read(parts, path, columns)
    else:
        folders.read_file(parts, path, columns)
