"""From WN18RR's files of triples to a filtered validation MRR of 0.40, beside PyKEEN and dicee.

Each time runs from the start of a process, with no compilation cache, to the end of the first epoch that reaches the
target. Ranking the valid triples is counted for no one. dicee pins an older NumPy, so install it with `--no-deps`.
"""

import contextlib
import importlib.util
import sys
import time
import unittest.mock
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from job import Job, Line

TARGET, SPLITS = 0.40, ("train", "valid", "test")
LIMIT, ROUNDS = 180, 3
"""The seconds after which a peer is stopped, and the runs of each side, in turns, of which the median counts."""
OURS = {"evidence": 0, "dim": 128, "negatives": 128, "learning_rate": 0.15, "epochs": 3}
PEERS: dict[str, dict[str, Any]] = {
    "pykeen": {"model": "ComplEx", "dim": 128, "negatives": 16, "batch": 1024, "rate": 0.15, "n3": 0.03},
    "dicee": {"model": "DistMult", "dim": 128, "negatives": 16, "batch": 2048, "rate": 0.03},
}
"""The best settings of a short search. The model is DistMult or ComplEx, and 0 negatives means all entities."""


class Judge:
    """Ranks the valid triples after each of a peer's epochs, and stops it at the target or the limit."""

    def __init__(self, folder: Path, started: float, limit: float):
        self._folder, self._started, self._limit, self._epochs = folder, started, limit, 0
        self.result: dict[str, float] = {}

    def __call__(self, table: Any, entities: Mapping[str, int], relations: Mapping[str, tuple[Any, Any]]) -> None:
        """`relations` has each one's vectors for finding tails and for finding heads. All may be complex."""
        import torch

        seconds, self._epochs = time.time() - self._started, self._epochs + 1
        numbers = {label: number for number, label in enumerate(relations)}
        lines = {split: (self._folder / f"{split}.txt").read_text().splitlines() for split in SPLITS}

        def ids(own: list[str]) -> torch.Tensor:
            known = [(h, r, t) for h, r, t in map(str.split, own) if h in entities and t in entities]
            return torch.tensor([(entities[h], numbers[r], entities[t]) for h, r, t in known])

        def real(vectors: torch.Tensor) -> torch.Tensor:
            return torch.view_as_real(vectors).flatten(1) if vectors.is_complex() else vectors

        facts, total = torch.cat([ids(own) for own in lines.values()]), 0.0
        for side, (anchor, asked) in enumerate([(0, 2), (2, 0)]):
            factors = torch.stack([own[side] for own in relations.values()])
            keys = facts[:, anchor] * len(numbers) + facts[:, 1]
            for batch in ids(lines["valid"]).split(128):
                scores = real(table[batch[:, anchor]] * factors[batch[:, 1]]) @ real(table).T
                answer = scores.gather(1, batch[:, asked, None])
                query, fact = ((batch[:, anchor] * len(numbers) + batch[:, 1])[:, None] == keys).nonzero(as_tuple=True)
                scores[query, facts[fact, asked]] = -torch.inf
                total += float((1 / (1 + (scores >= answer).count_nonzero(1))).sum())
        mrr = total / (2 * len(lines["valid"]))
        self.result = {"seconds": seconds, "mrr": mrr, "epochs": self._epochs}
        if mrr >= TARGET or seconds > self._limit:
            sys.exit()
        self._started = time.time() - seconds


def pykeen(
    folder: Path, judge: Judge, model: str, dim: int, negatives: int, batch: int, rate: float, n3: float
) -> None:
    import torch
    from pykeen import models, training, triples

    factory = triples.TriplesFactory.from_path(folder / "train.txt", create_inverse_triples=not negatives)
    # The same loss, N3, optimiser and small start as ours. With PyKEEN's own it needs many more epochs.
    own = getattr(models, model)(
        triples_factory=factory,
        embedding_dim=dim if model == "DistMult" else dim // 2,
        loss="crossentropy",
        regularizer="powersum",
        regularizer_kwargs={"p": 3, "weight": n3},
        entity_initializer=lambda x: torch.nn.init.normal_(x, std=1e-3),
        relation_initializer=lambda x: torch.nn.init.normal_(x, std=dim**-0.5),
        random_seed=0,
        **({"entity_constrainer": None} if model == "DistMult" else {}),
    )

    class AfterEpoch(training.TrainingCallback):
        def post_epoch(self, *_: Any, **__: Any) -> None:
            table, rows = (part[0]().detach() for part in (own.entity_representations, own.relation_representations))
            both = (rows, rows.conj()) if negatives else (rows[::2], rows[1::2])
            relations = {label: (both[0][row], both[1][row]) for label, row in factory.relation_to_id.items()}
            judge(table, factory.entity_to_id, relations)

    kind = training.SLCWATrainingLoop if negatives else training.LCWATrainingLoop
    loop = kind(
        model=own,
        triples_factory=factory,
        optimizer=torch.optim.Adagrad(own.parameters(), rate),
        automatic_memory_optimization=False,
        **({"negative_sampler_kwargs": {"num_negs_per_pos": negatives}} if negatives else {}),
    )
    loop.train(factory, num_epochs=1000, batch_size=batch, use_tqdm=False, pin_memory=False, callbacks=AfterEpoch())


def dicee(folder: Path, judge: Judge, model: str, dim: int, negatives: int, batch: int, rate: float) -> None:
    import tiktoken
    import torch
    from dicee.config import Namespace
    from dicee.executer import Execute
    from dicee.trainer.torch_trainer import TorchTrainer

    def after_epoch(_: Any, trainer: Any, own: Any) -> None:
        table, rows = (part.weight.detach() for part in (own.entity_embeddings, own.relation_embeddings))
        if model == "ComplEx":
            table, rows = (torch.complex(*part.hsplit(2)) for part in (table, rows))
        entities, labels = (
            frame.iloc[:, 0] for frame in (trainer.dataset.entity_to_idx, trainer.dataset.relation_to_idx)
        )
        vectors = dict(zip(labels, rows, strict=True))
        relations = {label: (row, vectors.get(f"{label}_inverse", row.conj())) for label, row in vectors.items()}
        judge(table, {label: row for row, label in enumerate(entities)}, relations)

    settings = Namespace()
    vars(settings).update(
        dataset_dir=str(folder), storage_path=str(folder / "dicee"), model=model, embedding_dim=dim, optim="Adam",
        lr=rate, batch_size=batch, neg_ratio=negatives, scoring_technique="NegSample" if negatives else "KvsAll",
        init_param="xavier_normal", num_epochs=1000,
    )  # fmt: skip
    TorchTrainer.on_train_epoch_end = after_epoch
    tiktoken.get_encoding = lambda name: unittest.mock.MagicMock()  # A download that these models never use.
    Execute(settings).start()


def ours(job: Job, started: float) -> dict[str, float]:
    import mkge_jax

    graph = mkge_jax.load_graph(job.folder)
    model = mkge_jax.train(mkge_jax.configure(graph, eval_every=0, **OURS), graph, split=None).model
    seconds = time.time() - started
    mrr = mkge_jax.evaluate(model, "valid")["link_prediction"]["default"]["filtered"]["mrr"]
    return {"seconds": seconds, "mrr": mrr, "epochs": model.config.epochs}


def peer(job: Job, started: float, name: str) -> dict[str, float]:
    judge = Judge(Path(job.folder), started, 0 if job.quick else LIMIT)
    with contextlib.suppress(SystemExit):
        {"pykeen": pykeen, "dicee": dicee}[name](Path(job.folder), judge, **PEERS[name])
    return judge.result


def write_triples(job: Job) -> None:
    import mkge_jax

    graph = mkge_jax.load_graph("wordnet" if job.quick else job.source("wn18rr"))
    for split in SPLITS:
        rows = (f"e{h}\t{graph.relations[r]}\te{t}\n" for h, r, t in getattr(graph, split).tolist())
        Path(job.folder, f"{split}.txt").write_text("".join(rows))


def lines(job: Job) -> Iterator[Line]:
    job.apart("to_mrr.write_triples")
    names = [name for name in PEERS if importlib.util.find_spec(name)]
    rounds = [
        [job.apart("to_mrr.ours", time.time()), *(job.apart("to_mrr.peer", time.time(), name) for name in names)]
        for _ in range(1 if job.quick else ROUNDS)
    ]
    own, *others = (sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2] for runs in zip(*rounds, strict=True))

    def reached(run: dict[str, float]) -> str:
        return f"{run['mrr']:.3f} at epoch {run['epochs']}" + ("" if run["mrr"] >= TARGET else ", short of the target")

    work = f"WN18RR from files to a validation MRR of {TARGET:.2f}, by vectors alone"
    if not names:
        yield Line(work, own["seconds"], "pykeen", note="not installed")
    for name, run in zip(names, others, strict=True):
        yield Line(work, own["seconds"], name, run["seconds"], f"MRR {reached(own)}, and {reached(run)}")
