"""Process-wide settings, which the command line may make and the library may not."""

import logging
import os
import sys
import warnings

from tqdm import tqdm

from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.progress import log


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


def quieten() -> None:
    """Our notes go to standard error. Our dependencies' do not."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logging.getLogger("jax").setLevel(logging.ERROR)
    log.handlers, log.propagate = [_AboveBars()], False
    log.setLevel(logging.INFO)


def start_jax(given: Given) -> None:
    """Turns on the compilation cache, and joins other hosts if asked to."""
    import jax

    from mkge_jax import files

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir() / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if joining := given.only("coordinator", "process_count", "process_id"):
        if len(joining) < 3 or not 0 <= given["process_id"] < given["process_count"]:
            raise UserError(
                "Give --coordinator, --process_count and --process_id together, the id from 0 and below the count."
            )
        address = given["coordinator"]
        jax.distributed.initialize(
            address,
            given["process_count"],
            given["process_id"],
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    elif given.get("distributed"):
        jax.distributed.initialize()  # Asks the cloud's metadata server for the other hosts.
    if jax.distributed.is_initialized() and jax.process_index():
        log.setLevel(logging.WARNING)
