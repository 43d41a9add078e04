"""What the devices in use are good at."""

import functools
from pathlib import Path
from typing import TypeVar

import jax

Tree = TypeVar("Tree")

_AMPERE = 8.0
_CPU_FEATURES = {"avx512_bf16", "amx_bf16"}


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
