"""What the devices in use are good at."""

import enum
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax

Tree = TypeVar("Tree")

_AMPERE = 8.0
_TINY_GRAPH, _LARGE_GRAPH = 256, 100_000
_WIDEST_VECTORS = ("xla_cpu_prefer_vector_width", 512)
_CPU_FEATURES = {"avx512_bf16", "amx_bf16"}


class Effort(enum.Enum):
    """How hard XLA works on a program for a CPU, where compiling is most of a small graph's run.

    Matrix products come from a library, and are as fast under any. `MODEST` takes a third less time to compile and
    vectorises fewer loops. `LEAST` takes two thirds less and vectorises none.
    """

    FULL = ()
    MODEST = (("xla_cpu_use_fusion_emitters", False),)
    LEAST = (*MODEST, ("xla_backend_optimization_level", 0))

    @classmethod
    def for_graph(cls, entities: int) -> "Effort":
        """For the programs that encode, rank and answer."""
        return cls.LEAST if entities <= _TINY_GRAPH else cls.MODEST if entities <= _LARGE_GRAPH else cls.FULL


def jit(function: Callable[..., Any], effort: Effort, platform: str | None = None, **arguments: Any) -> Any:
    """`jax.jit` with the options that suit a platform, by default this process's. No other program may call it."""
    is_cpu = (jax.default_backend() if platform is None else platform) == "cpu"
    options = dict(filter(_is_known, (_WIDEST_VECTORS, *effort.value))) if is_cpu else {}
    return jax.jit(function, compiler_options=options or None, **arguments)


@functools.cache
def _is_known(option: tuple[str, Any]) -> bool:
    """XLA's options come and go between its releases."""
    try:
        jax.jit(lambda: None).lower().compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True


@functools.cache
def compiled(function: Callable[..., Any], effort: Effort, **arguments: Any) -> Any:
    """`jit` for a module's function, once for each effort. A decorator would start the back end on import."""
    return jit(function, effort, **arguments)


def written_out(tree: Tree) -> Tree:
    """The same arrays, which a CPU then stores, as it does their gradients, and does not fuse into what follows.

    A fused loop that picks from the parts of a concatenation is not vectorised there. A GPU gains by any fusion.
    """
    return jax.lax.platform_dependent(tree, cpu=jax.lax.optimization_barrier, default=lambda tree: tree)


@functools.cache
def fast_bfloat16() -> bool:
    """Whether this process's devices multiply bfloat16, with float32 sums, faster than they multiply float32.

    That is so on TPUs, on GPUs other than NVIDIA's before Ampere, and on x86 CPUs whose bfloat16 instructions
    Linux lists. Ask for such a product with `preferred_element_type=jnp.float32`: on a CPU, one with a
    bfloat16 result is no faster than float32. Calling this starts JAX's back end.
    """
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        description = Path("/proc/cpuinfo")
        return description.exists() and bool(_CPU_FEATURES & set(description.read_text().split()))
    if "cuda" in device.client.platform_version.lower():
        return float(device.compute_capability) >= _AMPERE
    return True
