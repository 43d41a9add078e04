"""GPUs that are not here, described well enough for XLA to compile for them."""

import functools

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding

from mkge_jax import sharding

# The cards' published limits, as the fields of XLA's `GpuDeviceInfoProto`.
_BOTH = """
    threads_per_block_limit: 1024 threads_per_core_limit: 2048 threads_per_warp: 32
    registers_per_core_limit: 65536 registers_per_block_limit: 65536 shared_memory_per_block: 49152
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    device_memory_size: 80000000000
"""
_CARDS = {
    "H100": """
        cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
        shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
        l2_cache_size: 52428800 memory_bandwidth: 3350000000000
    """,
    "A100": """
        cuda_compute_capability { major: 8 } core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.41
        shared_memory_per_block_optin: 166912 shared_memory_per_core: 167936
        l2_cache_size: 41943040 memory_bandwidth: 2039000000000
    """,
}


@functools.cache
def mesh(card, count):
    description = f"""
        platform_name: "CUDA" device_description_str: "{card}" dnn_version_info {{ major: 9 minor: 12 }}
        gpu_device_info {{ {_BOTH} {_CARDS[card]} }}
    """
    devices = topologies.get_topology_desc(platform="cuda", target_config=description, topology=f"1x1x{count}").devices
    return Mesh(np.array(devices), (sharding.AXIS,), axis_types=(AxisType.Auto,))


def array(mesh, shape, dtype=np.float32, spec=sharding.WHOLE):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))


def placed(tree, mesh, spec=sharding.WHOLE):
    """What `sharding.place` would give, without the numbers."""

    def of(x):
        rows = (sharding.round_up(x.shape[0], mesh.size),) if spec == sharding.ROWS else x.shape[:1]
        return array(mesh, rows + x.shape[1:], x.dtype, spec)

    return jax.tree.map(of, tree)


def compiled(function, *arguments):
    options = {
        "xla_gpu_autotune_level": 0,  # Autotuning times kernels on the card.
        "xla_gpu_enable_triton_gemm": False,  # Without that, JAX 0.11 finds no Triton tiling for some float32 products.
        "xla_gpu_disable_gpuasm_optimizations": True,  # Tuning the machine code changes no buffer.
    }
    return function.lower(*arguments).compile(options)
