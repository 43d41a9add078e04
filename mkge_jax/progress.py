"""Progress and notes, always on standard error."""

import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:  # It is slow to import, and quick commands draw no bar.
    from tqdm import tqdm

Item = TypeVar("Item")

log = logging.getLogger("mkge_jax")


def bar(description: str, total: int, unit: str, initial: int = 0) -> "tqdm":
    """A progress bar, drawn only on a terminal and only while INFO messages are wanted."""
    from tqdm import tqdm

    disable = None if log.isEnabledFor(logging.INFO) else True
    return tqdm(desc=description, total=total, initial=initial, unit=unit, leave=False, disable=disable)


def counted(description: str, items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    """The items, under a `bar`."""
    with bar(description, total, unit) as drawn:
        for item in items:
            yield item
            drawn.update()


def some(items: list[str], limit: int = 5) -> str:
    """The first few of a list, for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
