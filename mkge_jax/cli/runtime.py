"""Process-wide settings, which the command line may make and the library may not."""

import collections
import contextlib
import importlib.util
import ipaddress
import logging
import math
import os
import sys
import warnings
from collections.abc import Iterator

from mkge_jax import allocator
from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.progress import log

_SHORT_LIST = 32
"""Each answer may take a query of its own, for its confidence."""
_BATCH_JOBS = ("train", "evaluate", "features", "reproduce", "tune")
"""The commands that may have a GPU to themselves. The others are run beside a server."""


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(record.getMessage(), file=sys.stderr)


def quieten() -> None:
    """Our notes go to standard error. Our dependencies' do not, except JAX's about devices that it cannot use."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logging.getLogger("jax").setLevel(logging.ERROR)
    backends = logging.getLogger("jax._src.xla_bridge")
    backends.handlers, backends.propagate = [_AboveBars()], False
    backends.setLevel(logging.WARNING)
    log.handlers, log.propagate = [_AboveBars()], False
    log.setLevel(logging.INFO)


@contextlib.contextmanager
def prepared(command: str, given: Given) -> Iterator[None]:
    """Sets the process up for a command. On several hosts, none leaves before the command has ended on all."""
    with contextlib.ExitStack() as stack:
        if command != "inspect":
            allocator.keep_freed_memory(in_one_pool=command == "serve")
            if not needs_accelerator(command, given):
                os.environ.setdefault("JAX_PLATFORMS", "cpu")
            share_accelerator(command)
            start_jax(given)
            from mkge_jax import hosts

            stack.enter_context(hosts.together())
        yield


def needs_accelerator(command: str, given: Given) -> bool:
    """Not to export or compare, nor for a short list of an entity's answers. Starting one takes longer."""
    if given.only("distributed", "coordinator") or command not in ("predict", "export", "duplicates"):
        return True
    if command != "predict" or "neighbours" in given:
        return False
    parts = given.only("head", "relation", "tail")
    asks_for_entity = "relation" in parts and len(parts) == 2 and not {"", "?"} & set(parts.values())
    is_new = given.only("text", "image", "number", "link", "link_from")
    return not asks_for_entity or bool(is_new) or given.get("top_k", 0) > _SHORT_LIST


def share_accelerator(command: str) -> None:
    """Lets `update` and other commands run beside `serve`. It must come before JAX is imported.

    By default each process takes 75% of a GPU's memory as it starts. A TPU admits only one process, so the
    server leaves it alone. The user's own values of both variables win.
    """
    if command not in _BATCH_JOBS:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if command == "serve" and (importlib.util.find_spec("libtpu") or "TPU_LIBRARY_PATH" in os.environ):
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


def start_jax(given: Given) -> None:
    """Joins other hosts if asked to, turns on the compilation cache, and names the devices."""
    import jax

    _join_hosts(given)
    try:
        devices = jax.devices()
    except RuntimeError as error:  # JAX's message names the back end and the remedy.
        raise UserError(str(error)) from error
    if jax.process_index():
        log.setLevel(logging.WARNING)
    kinds = collections.Counter(device.device_kind for device in devices)
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    log.info("Devices: %s%s.", ", ".join(f"{count} × {kind}" for kind, count in kinds.items()), hosts)
    _cache_compilations()


def _join_hosts(given: Given) -> None:
    import jax

    from mkge_jax import hosts

    joining = given.only("coordinator", "process_count", "process_id")
    if not joining and not given.get("distributed"):
        return
    # A collective between CPUs gives up after 30 minutes. The user's own flags come later, and so win.
    patience = f"--xla_cpu_collective_timeout_seconds={hosts.PATIENCE_SECONDS}"
    os.environ["XLA_FLAGS"] = f"{patience} {os.environ.get('XLA_FLAGS', '')}"
    # That service would take SIGTERM for itself. The training loop saves on it, and elsewhere it ends the process.
    jax.config.update("jax_enable_preemption_service", False)
    if not joining:
        jax.distributed.initialize()  # Asks the cloud's metadata server for the other hosts.
        return
    if len(joining) < 3 or not 0 <= given["process_id"] < given["process_count"]:
        raise UserError(
            "Give --coordinator, --process_count and --process_id together, the id from 0 and below the count."
        )
    jax.distributed.initialize(
        given["coordinator"],
        given["process_count"],
        given["process_id"],
        cluster_detection_method="deactivate",
        coordinator_bind_address=_listening_address(given["coordinator"]),
    )


def _listening_address(coordinator: str) -> str | None:
    """Where process 0 listens. None means on every interface: a host may know its own name as 127.0.1.1."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise UserError(f"--coordinator={coordinator} must be HOST:PORT.")
    if host != "localhost":
        try:
            ipaddress.ip_address(host.strip("[]"))
        except ValueError:
            return None
    return coordinator


def _cache_compilations() -> None:
    import jax

    from mkge_jax import files

    if jax.process_count() > 1:
        # Only process 0 writes the cache. Next time it would skip compiling, while the others waited for its share
        # of a GPU's autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
        return
    folder = jax.config.values["jax_compilation_cache_dir"] or str(files.cache_dir() / "jax")
    is_writable = files.is_remote(folder) or files.can_write_in(folder)
    if is_writable or os.path.isdir(folder):
        jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0 if is_writable else math.inf)
    if not is_writable:  # What is there is still read. XLA's own caches would make a GPU's compilation fail.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
