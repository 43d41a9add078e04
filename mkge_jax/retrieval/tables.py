"""Tables with a row for each entity: on the host, and split by row between the devices."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from mkge_jax import hardware, sharding
from mkge_jax.hardware import Effort

_LEAST_BLOCKS, _BLOCK_STEP, _SMALL_BATCH = 8, 128, 32
_WORTH_SHARING = 2**26
"""Bytes. Copying a smaller table is quicker than compiling the programs that read a `Patched` one."""
_launching = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Blocks:
    """How a scan is cut up. None of it depends on the number of devices, so that the arithmetic does not either.

    Attributes:
        width: the entities in a block.
        sizes: a batch of queries is padded to one of these, so that few programs are ever compiled.
    """

    mesh: sharding.AnyMesh
    entities: int
    width: int
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, entities: int, mesh: sharding.AnyMesh) -> "Blocks":
        """A CPU wants a block of scores that stays in its cache, and an accelerator one that fills it with work."""
        is_cpu = sharding.platform(mesh) == "cpu"
        sizes: tuple[int, ...]
        sizes, widest = ((1, 4, 16, _SMALL_BATCH, 128), 8192) if is_cpu else ((1, 16, 128, 1024), 32768)
        if is_cpu and Effort.for_graph(entities) is Effort.LEAST:  # Compiling a size takes longer than any batch.
            sizes = (1, _SMALL_BATCH)
        count = max(-(-entities // widest), _LEAST_BLOCKS if is_cpu else 1)
        return cls(mesh, entities, sharding.round_up(max(-(-entities // count), 2 * sizes[-1]), _BLOCK_STEP), sizes)

    @classmethod
    def for_counting(cls, entities: int, mesh: sharding.AnyMesh, queries: int, by_product: bool) -> "Blocks":
        """For the ranks of so many queries, which keep no candidates from one block to the next.

        A CPU is then quicker on narrow blocks of more queries. Those share each reading of the tables, and the block
        of their answers is a smaller part of the work. A matrix product needs larger blocks than a distance does.
        """
        if sharding.platform(mesh) != "cpu":
            return cls.of(entities, mesh)
        most, width = (512, 1024) if by_product and entities > _LEAST_BLOCKS * 1024 else (256, 256)
        return cls(mesh, entities, width, (min(sharding.next_power_of_two(max(queries, 16)), most),))

    @property
    def rows(self) -> int:
        """On several devices, the length of the tables with their padding. There is room for one more entity."""
        return sharding.round_up(self.entities + 1, self.width * self.mesh.size) if self.mesh.size > 1 else 0

    @property
    def effort(self) -> Effort:
        return Effort.for_graph(self.entities)

    def size_for(self, queries: int, asked: int = 0) -> int:
        return next(size for size in self.sizes if size >= queries and self.asked_room(size) >= asked)

    def asked_room(self, size: int) -> int:
        """How many answers a batch of this size may have counted."""
        return min(4 * size, self.width // size * size)

    def batches(self, roles: np.ndarray, most_roles: int, asked: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Places in `roles`, with those of one role together, and in even numbers, which need only one program.

        Args:
            asked: for each query, the number of its answers that are to be counted.
        """
        order = np.argsort(roles, kind="stable")
        # A CPU pays for padding, so two small batches are quicker there than one that is mostly empty.
        most = _SMALL_BATCH if _SMALL_BATCH in self.sizes and len(order) <= 2 * _SMALL_BATCH else self.sizes[-1]
        role_number = np.cumsum(np.diff(roles[order], prepend=-1) > 0)
        asked_before = np.append(0, np.cumsum(np.zeros(len(order), int) if asked is None else asked[order]))
        start, room = 0, self.asked_room(self.sizes[-1])
        while start < len(order):
            by_roles = role_number.searchsorted(role_number[start] + most_roles)
            by_asked = asked_before.searchsorted(asked_before[start] + room, "right") - 1
            left = len(order) - start
            stop = int(min(start + math.ceil(left / math.ceil(left / most)), by_roles, by_asked))
            yield order[start:stop]
            start = stop

    def placed(self, table: np.ndarray) -> jax.Array:
        """On the devices, each of which gets whole blocks. One CPU reads an `aligned` table where it is."""
        assert isinstance(self.mesh, Mesh)
        return sharding.place(table, self.mesh, sharding.ROWS, self.rows)

    def launched(self, program: Callable[..., Any], *arguments: Any) -> Any:
        """Programs on several devices wait for each other's collectives, so two threads' must not overlap."""
        if self.mesh.size == 1:
            return program(*arguments)
        with _launching:
            return jax.block_until_ready(program(*arguments))


class Patched(NamedTuple):
    """A table on the devices in which a few rows are replaced or added.

    Attributes:
        slot: for each entity, its place in `rows`, or −1.
        rows: the new ones. Each device has them all.
    """

    base: Any
    slot: Any
    rows: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A host's table, with its copy on the devices once that is needed.

    Attributes:
        base: if given, `values` are just the rows that differ from it, and `slot` is as in `Patched`.
    """

    values: np.ndarray
    blocks: Blocks
    base: "Table | None" = None
    slot: Any = None

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, entities: Any) -> np.ndarray:
        if self.base is None:
            return self.values.take(entities, axis=0)
        slot = self.slot[entities]
        unchanged = self.base.values.take(entities, axis=0, mode="clip")
        return np.where(np.expand_dims(slot, -1) < 0, unchanged, self.values[slot])

    @functools.cached_property
    def on_devices(self) -> jax.Array | Patched:
        if self.base is None:
            return self.blocks.placed(self.values)
        assert isinstance(mesh := self.blocks.mesh, Mesh)
        rows = sharding.place(np.tile(self.values, (mesh.size, 1)), mesh, sharding.ROWS)
        return Patched(self.base.on_devices, self.blocks.placed(self.slot), rows)

    def patched(self, entities: np.ndarray, rows: np.ndarray, blocks: Blocks) -> "Table":
        """With other rows for these entities, one of which may be new. A large table is not copied."""
        slot = np.full(blocks.entities, -1, np.int32)
        slot[entities] = np.arange(len(entities))
        table = Table(rows, blocks, self, slot)
        return table if self.values.nbytes >= _WORTH_SHARING else Table(table[np.arange(len(slot))], blocks)


def is_patched(table: Any) -> bool:
    return isinstance(table, Patched)


@functools.lru_cache(maxsize=128)
def on_each_device(function: Callable[..., Any], mesh: sharding.AnyMesh, effort: Effort, *constants: Any) -> Any:
    """Compiles `function(*constants, split, *whole)`. Its first argument is split by row, and its result is whole."""

    def program(split: Any, *whole: Any) -> Any:
        local, specs = functools.partial(function, *constants), (sharding.ROWS, *[sharding.WHOLE] * len(whole))
        return jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=sharding.WHOLE, check_vma=False)(split, *whole)

    program.__name__ = function.__name__  # Profiles and compiler messages show this.
    return hardware.jit(program, effort, sharding.platform(mesh))


# The functions below run inside such a program, where each device sees only its own rows.


def row_count(tables: Any) -> int:
    """This device's rows, padding included."""
    first = jax.tree.leaves(tables, is_leaf=is_patched)[0]
    return len(first.slot if is_patched(first) else first)


def take(tables: Any, rows: jax.Array) -> Any:
    """These of this device's rows, from each table. Rows past the end give any values."""

    def read(table: jax.Array, rows: jax.Array) -> jax.Array:
        return table.at[rows].get(**sharding.READ)

    def of(table: jax.Array | Patched) -> jax.Array:
        if not isinstance(table, Patched):
            return read(table, rows)
        slot = read(table.slot, rows)
        return jnp.where(slot[..., None] < 0, read(table.base, rows), read(table.rows, slot))

    return jax.tree.map(of, tables, is_leaf=is_patched)


def from_holder(values: jax.Array, is_held: jax.Array) -> jax.Array:
    """Gives every device each value from the one device that holds its entity."""
    return values if jax.lax.axis_size(sharding.AXIS) == 1 else sharding.total(jnp.where(is_held, values, 0))
