"""Whole commands and Python calls, beside those of the checkout in `--against`.

Training runs from the raw files to the report, with an empty compilation cache. The other commands use the default
model of WN18RR, or at the quick size of the bundled graph. Their time is the median after one run that fills the cache.
"""

import csv
import dataclasses
import json
import re
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from job import ROOT, Job, Line

_SHOP = "docs/tutorial/shop"
_SLOW = ("export", "audit", "duplicates", "fill")
"""The commands that are timed only once."""
Measured = tuple[float, str]
"""Seconds, and what shows that the work was done."""


@dataclasses.dataclass(frozen=True)
class Checkout:
    """Its runs and caches are in `folder`."""

    job: Job
    root: Path
    folder: Path

    @property
    def graph(self) -> str:
        """The one that questions are about."""
        return "wordnet" if self.job.quick else "wn18rr"

    @property
    def variables(self) -> dict[str, str]:
        return {"JAX_COMPILATION_CACHE_DIR": str(self.folder / "compiled")}

    def mkge(self, *arguments: str) -> str:
        return self.job.python("-m", "mkge_jax.main", *arguments, checkout=self.root, **self.variables)

    def call(self, function: str, *arguments: Any) -> Any:
        return self.job.apart(f"commands.{function}", str(self.model), *arguments, checkout=self.root, **self.variables)

    def cold(self, name: str, *arguments: str) -> float:
        """The seconds of a command in the new workdir `name`."""
        for folder in (name, "compiled", "features"):
            shutil.rmtree(self.folder / folder, ignore_errors=True)
        places = f"--workdir={self.folder / name}", f"--feature_dir={self.job.feature_dir or self.folder / 'features'}"
        started = self.job.clock()
        self.mkge(*arguments, *places, *(["--epochs=1"] if self.job.quick else []))
        return self.job.clock() - started

    def train(self, name: str, *flags: str) -> Measured:
        started, seconds = time.time(), self.cold(name, *(flags or [f"--data={self.job.source(name)}"]))
        saved = (self.folder / name / "model.safetensors").stat().st_mtime - started
        ranks = json.loads((self.folder / name / "metrics.json").read_text())["link_prediction"]["default"]["filtered"]
        return seconds, f"MRR {ranks['mrr']:.3f}, Hits@10 {ranks['hits@10']:.3f}, saved after {saved:.1f} s"

    @property
    def model(self) -> Path:
        """A workdir, which is trained unless an earlier row has left it."""
        if not (self.folder / self.graph / "metrics.json").exists():
            self.train(self.graph)
        return self.folder / self.graph

    def warm(self, *arguments: str, before: Callable[[], Any] = lambda: None) -> Measured:
        def run() -> None:
            before()
            self.mkge(*arguments)

        times = dataclasses.replace(self.job, repeats=1 if arguments[0] in _SLOW else 3).timed(run)
        return times["steady"], f"the first time {times['first']:.1f} s"

    def serve(self, workdir: Path, requests: int) -> str:
        """What `serving.py` prints."""
        flags = f"--workdir={workdir}", f"--requests={requests}"
        return self.job.python(str(ROOT / "benchmarks/serving.py"), *flags, checkout=self.root, **self.variables)

    def ask(self, command: str, *flags: str) -> Measured:
        return self.warm(command, f"--workdir={self.model}", *flags)


def _row(work: str, measure: Callable[[Checkout], Measured], command: str = "") -> Callable[[Job], Iterator[Line]]:
    """A checkout that lacks `command` is left out."""

    def lines(job: Job) -> Iterator[Line]:
        seconds, note = measure(Checkout(job, ROOT, Path(job.runs, "ours")))
        other = Checkout(job, Path(job.against), Path(job.runs, "other"))
        if not job.against or (command and f"\n  {command} " not in other.mkge("--help")):
            yield Line(work, seconds, note=note)
            return
        other_seconds, other_note = measure(other)
        yield Line(work, seconds, "the other checkout", other_seconds, note and f"{note}; theirs: {other_note}")

    return lines


def _default(name: str, title: str, data: str = "", with_instant: bool = False) -> Callable[[Job], Iterator[Line]]:
    """With `with_instant`, a second line sets the instant preset beside the other checkout's default."""

    def lines(job: Job) -> Iterator[Line]:
        source, work = data or job.source(name), f"The default run on {title}"
        if job.quick and name not in ("wordnet", "shop"):
            yield Line(work, None, note="it has no quick size")
        elif with_instant and source == name:
            yield Line(work, None, note="it needs its folder in `--data`")
        else:
            (line,) = _row(work, lambda checkout: checkout.train(name, f"--data={source}"))(job)
            yield line
            if with_instant:
                flags = f"--data={source}", "--preset=instant", "--modalities=structure"
                seconds, note = Checkout(job, ROOT, Path(job.runs, "ours")).train(f"{name}-instant", *flags)
                other = line.other and "that default run"
                yield Line("The same with `--preset=instant`, structure only", seconds, other, line.other_seconds, note)

    return lines


# These three run in a process of their own, with the checkout's package.


def queries(job: Job, workdir: str, count: int) -> list[tuple[str, str, None]]:
    """The heads and relations of facts drawn from the whole graph."""
    import mkge_jax

    model = mkge_jax.load(workdir)
    facts = np.random.default_rng(0).permutation(model.known)[: max(job.sized(count), 1)]
    return [(model.entities[head], model.relations[relation], None) for head, relation, _ in facts.tolist()]


def predict(job: Job, workdir: str) -> Measured:
    import mkge_jax

    model, seconds = mkge_jax.load(workdir), []
    for query in queries(job, workdir, 200):
        started = job.clock()
        mkge_jax.predict(model, *query)
        seconds.append(job.clock() - started)
    return statistics.median(seconds), ""


def predict_many(job: Job, workdir: str) -> Measured:
    import mkge_jax

    model, asked = mkge_jax.load(workdir), queries(job, workdir, 10_000)
    mkge_jax.predict_many(model, asked[:512])  # Compiles.
    started = job.clock()
    mkge_jax.predict_many(model, asked)
    return job.clock() - started, ""


def _predict_command(checkout: Checkout) -> Measured:
    ((head, relation, _),) = checkout.call("queries", 1)
    return checkout.ask("predict", f"--head={head}", f"--relation={relation}")


def _server(checkout: Checkout) -> Measured:
    printed = checkout.serve(checkout.model, checkout.job.sized(3000))
    (rate,), alone = re.findall(r"(\d+) questions a second", printed), re.findall(r"median ([\d.]+ ms)", printed)[0]
    return 1 / int(rate), f"{rate} a second, and {alone} each for one client"


def _to_serving(checkout: Checkout) -> Measured:
    """The default run, and then `serve` until it is ready."""
    seconds, note = checkout.train("oewn")
    printed = checkout.serve(checkout.folder / "oewn", requests=0)
    (start,) = re.findall(r"ready after ([\d.]+) s", printed)
    return seconds + float(start), f"{note}, and {start} s to start the server"


def _add(checkout: Checkout) -> Measured:
    original, copy, table = checkout.model, Path(checkout.job.folder, "added"), Path(checkout.job.folder, "new.csv")
    rows = [f"new{number},thing {number},a small dog of the breed number {number}\n" for number in range(100)]
    table.write_text("id,name,description\n" + "".join(rows))
    copy.mkdir(exist_ok=True)
    flags = f"--workdir={copy}", f"--new_entities={table}", f"--feature_dir={checkout.folder / 'features'}"
    return checkout.warm("add", *flags, before=lambda: shutil.copy(original / "model.safetensors", copy))


def _fill(checkout: Checkout) -> Measured:
    """On three columns of categories and three of numbers, which follow a hidden class. 15% of the cells are blank."""
    rng, count, table = np.random.default_rng(0), checkout.job.sized(5000), Path(checkout.job.folder, "items.csv")
    hidden = rng.integers(60, size=count)
    noisy = np.where(rng.random((3, count)) < 0.8, hidden, rng.integers(60, size=(3, count)))
    columns = {f"kind{n}": [f"k{value}" for value in (noisy[n] % size).tolist()] for n, size in enumerate((4, 15, 60))}
    columns |= {f"size{n}": (rng.normal(size=60)[hidden] + rng.normal(0, 0.3, count)).round(3) for n in range(3)}
    cells = np.where(rng.random((count, len(columns))) < 0.15, "", np.column_stack(list(columns.values())))
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *cells])
    return checkout.warm("fill", f"--data={table}", "--id=", f"--output={table.with_name('filled.csv')}")


def _tune(checkout: Checkout) -> Measured:
    return checkout.cold("tune", "tune", "--data=wordnet", f"--trials={1 if checkout.job.quick else 3}"), ""


TRAINING = {
    "main": _row("`mkge --flagfile=launch/wn.flags`", lambda own: own.train("main", "--flagfile=launch/wn.flags")),
    "shop": _default("shop", "the tutorial's shop", _SHOP),
    "wordnet": _default("wordnet", "the bundled graph"),
    "grail": _default("grail/fb237_v2_ind", "GraIL's fb237_v2_ind", with_instant=True),
    "mkg-w": _default("mkg-w", "MKG-W", with_instant=True),
    "wn18rr": _default("wn18rr", "WN18RR"),
    "fb15k237": _default("fb15k237", "FB15k-237"),
}
FURTHER = {"oewn": _row("Open English WordNet, from its files to a server that is ready", _to_serving)}
USING = {
    "predict": _row("`predict` in Python, for one query's tails", lambda own: own.call("predict")),
    "predict-many": _row("`predict_many`, for 10,000 queries", lambda own: own.call("predict_many")),
    "server": _row("The server, for each question from 16 clients", _server),
    "predict-command": _row("`mkge predict`, for one query", _predict_command),
    "search": _row("`mkge search --text`", lambda own: own.ask("search", "--text=something to play music on")),
    "export": _row("`mkge export`", lambda own: own.ask("export", f"--output={own.job.folder}/{own.folder.name}")),
    "inspect": _row("`mkge inspect`", lambda own: own.warm("inspect", f"--data={own.job.source(own.graph)}")),
    "add": _row("`mkge add`, for 100 entities with text", _add),
    "audit": _row("`mkge audit`", lambda own: own.ask("audit"), "audit"),
    "duplicates": _row("`mkge duplicates`", lambda own: own.ask("duplicates"), "duplicates"),
    "fill": _row("`mkge fill`, on 5,000 generated rows of six columns", _fill, "fill"),
    "tune": _row("`mkge tune`, for three trials on the bundled graph", _tune),
}
