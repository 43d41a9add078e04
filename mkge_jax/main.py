"""`python -m mkge_jax.main` and `mkge`."""

import gc
import importlib
import os
import sys

from mkge_jax.cli import options
from mkge_jax.errors import UserError

_OUT_OF_MEMORY = (
    "Out of memory. Lower --batch_size first, then --negatives (0 means all entities), --dim or --hidden. "
    "If training had ended, a lower --dim or --norerank helps. "
    "More devices also help: entity tables are split between them."
)
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""Importing and tracing make many objects and little garbage. At Python's own threshold, collecting takes a tenth."""
_MODULES = {
    "inspect": "inspecting",
    "fill": "filling",
    "predict": "answering",
    "search": "answering",
    "audit": "cleaning",
    "duplicates": "cleaning",
    "add": "updating",
    "update": "updating",
    "export": "answering",
    "serve": "serving",
}


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def run(arguments: list[str]) -> int:
    """Runs one command and returns its exit status."""
    try:
        if not arguments or {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
            print(options.help_text(next((word for word in arguments if word in options.COMMANDS), None)), flush=True)
            return 0
        from mkge_jax.cli import parsing, runtime

        runtime.quieten()
        name, given = parsing.parse(arguments)
        with runtime.prepared(name, given):
            getattr(importlib.import_module(f"mkge_jax.cli.{_MODULES.get(name, 'training')}"), name)(given)
            sys.stdout.flush()
        return 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (UserError, OSError) as error:
        message = str(error)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not _is_out_of_memory(error):
            raise
        message = _OUT_OF_MEMORY
    print(f"mkge: {message}", file=sys.stderr)
    return 1


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a search for cycles on its way out.
    sys.exit(status)


if __name__ == "__main__":
    main()
