"""The rows that should be seen on a GPU, in 10 minutes and with no network. docs/devices.md has their targets.

A row that fails or runs out of time does not stop the others, but the exit status is then 1.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator

import run
from job import Job, Line

SECONDS = 570
_LARGEST_SHARE = 0.45
"""No row may take more of the time than this, so that one that hangs leaves time for the rest."""
_ROWS = ("main", "wordnet", "kernel", "transe", "wide-l1", "wide-l2", "large-epoch")


def at_scale(job: Job) -> Iterator[Line]:
    started = job.clock()
    printed = job.python("benchmarks/scale.py", *(["--share=0.002", "--epochs=1", "--dim=16"] if job.quick else []))
    yield Line("The default run on a million entities", job.clock() - started, note="its parts follow")
    print(f"\n{printed}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="try the script on a CPU; its figures mean nothing")
    parser.add_argument("--data", default="", help="holds the folders wn9 and wn18rr, which are otherwise generated")
    args = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    allowed = 10 * SECONDS if args.small else SECONDS  # A busy CPU should not fail the trial.
    device, data = "cpu" if args.small else "cuda", args.data and os.path.abspath(args.data)
    started, have_ended = time.monotonic(), []
    print(run.HEADER, flush=True)
    with tempfile.TemporaryDirectory() as runs:
        for name, row in ({name: run.ROWS[name] for name in _ROWS} | {"scale": at_scale}).items():
            deadline = min(started + allowed, time.monotonic() + _LARGEST_SHARE * allowed)
            have_ended.append(run.measure(name, row, Job("", runs, device, data, quick=args.small, deadline=deadline)))
    return 0 if all(have_ended) else 1


if __name__ == "__main__":
    sys.exit(main())
