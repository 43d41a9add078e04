"""What glibc does with the memory that a process has freed. Elsewhere these functions do nothing."""

import ctypes
import platform

_KEEPING = {-1: 2**28, -2: 2**26, -3: 2**25}
"""`M_TRIM_THRESHOLD`, `M_TOP_PAD` and `M_MMAP_THRESHOLD`, in bytes."""
_ARENA_MAX = -8


def keep_freed_memory(in_one_pool: bool = False) -> None:
    """By default glibc returns large arrays to the system, and clearing their pages again can outlast the work.

    This holds for the whole process, so it is for the command line alone.

    Args:
        in_one_pool: for a process that stays up. Otherwise each thread's pool grows to that thread's largest need.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in (_KEEPING | ({_ARENA_MAX: 1} if in_one_pool else {})).items():
            ctypes.CDLL(None).mallopt(parameter, value)


def release_freed_memory() -> None:
    """For the end of a phase, whose small arrays would otherwise stay beside the next phase's large ones."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
