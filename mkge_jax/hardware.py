"""What the devices in use are good at."""

import functools
from pathlib import Path

import jax

_AMPERE = 8.0
_CPU_FEATURES = {"avx512_bf16", "amx_bf16"}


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
