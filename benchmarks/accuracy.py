"""Trains flagfiles under several seeds and prints their filtered test figures as a Markdown table.

Other flags, such as --data=FOLDER, go to every run. Runs resume, so a second call only prints.
"""

import argparse
import contextlib
import json
import statistics
import sys
from pathlib import Path

from mkge_jax import main as command_line


def figures(metrics: dict) -> dict[str, float | None]:
    default, no_inverse = (
        metrics["link_prediction"]["default"]["filtered"],
        metrics["slices"]["not_inverse"]["filtered"],
    )
    return {
        "MRR": default["mrr"],
        "Hits@1": default["hits@1"],
        "Hits@10": default["hits@10"],
        "MRR, no inverse": no_inverse and no_inverse["mrr"],
    }


def cell(values: list) -> str:
    if None in values:
        return ""
    return f"{statistics.mean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("flagfiles", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"), help="holds a workdir for each run")
    args, flags = parser.parse_known_args()
    for number, flagfile in enumerate(args.flagfiles):
        results = []
        for seed in range(args.seeds):
            workdir = args.runs / f"{flagfile.stem}-{seed}"
            with contextlib.redirect_stdout(sys.stderr):
                status = command_line.run([f"--flagfile={flagfile}", *flags, f"--seed={seed}", f"--workdir={workdir}"])
            if status:
                sys.exit(status)
            results.append(figures(json.loads((workdir / "metrics.json").read_text())))
        if not number:
            print(f"| | {' | '.join(results[0])} |\n|---|{'--:|' * len(results[0])}")
        print(
            f"| {flagfile.stem} | {' | '.join(cell([r[name] for r in results]) for name in results[0])} |", flush=True
        )


if __name__ == "__main__":
    main()
