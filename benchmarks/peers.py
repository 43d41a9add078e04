"""The other side of each benchmark: PyKEEN, TorchKGE, torch_geometric and plain PyTorch."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from job import Job
from torch.nn import functional

SPLITS = ("train", "valid", "test")


def _copy(job: Job, graph: dict[str, np.ndarray], *weights: torch.Tensor) -> None:
    for weight, table in zip(weights, job.tables(graph), strict=True):
        weight.data.copy_(torch.tensor(table))


def _descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> torch.Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def pyg_transe(job: Job) -> dict[str, Any]:
    from torch_geometric.nn import TransE

    graph = job.arrays()
    model = TransE(*graph["counts"].tolist(), job.dim, margin=job.margin, p_norm=job.norm, sparse=True).to(job.device)
    _copy(job, graph, model.node_emb.weight, model.rel_emb.weight)
    train, optimizer = (
        torch.tensor(graph["train"], device=job.device).long(),
        torch.optim.SGD(model.parameters(), job.rate),
    )

    def epoch() -> float:  # Slicing a shuffled tensor is faster than PyG's own loader.
        batches = train[torch.randperm(len(train), device=job.device)].split(job.batch)
        return float(sum(_descend(optimizer, model.loss(*batch.T) * len(batch)) for batch in batches)) / len(train)

    return job.timed(epoch)


def _torchkge(job: Job) -> tuple[Any, Any, dict[str, np.ndarray]]:
    from torchkge import KnowledgeGraph
    from torchkge.models import TransEModel

    graph = job.arrays()
    heads, relations, tails = torch.tensor(np.concatenate([graph[split] for split in SPLITS])).long().T
    labels = [{number: number for number in range(count)} for count in graph["counts"]]
    whole = KnowledgeGraph(
        kg={"heads": heads, "tails": tails, "relations": relations}, ent2ix=labels[0], rel2ix=labels[1]
    )
    model = TransEModel(job.dim, *graph["counts"].tolist(), dissimilarity_type=f"L{job.norm}").to(job.device)
    _copy(job, graph, model.ent_emb.weight, model.rel_emb.weight)
    return model, whole.split_kg(sizes=[len(graph[split]) for split in SPLITS]), graph


def torchkge_transe(job: Job) -> dict[str, Any]:
    from torchkge.sampling import UniformNegativeSampler
    from torchkge.utils import MarginLoss

    model, (train, _, _), graph = _torchkge(job)
    if job.norm == 2:  # Its L2 is squared.
        model.dissimilarity = lambda a, b: (a - b).norm(dim=-1)
    sampler, criterion, optimizer = (
        UniformNegativeSampler(train),
        MarginLoss(job.margin),
        torch.optim.SGD(model.parameters(), job.rate),
    )
    triples = torch.tensor(graph["train"], device=job.device).long()

    def epoch() -> float:
        total = 0
        for batch in triples[torch.randperm(len(triples), device=job.device)].split(job.batch):
            h, r, t = batch.T
            total += _descend(optimizer, criterion(*model(h, t, r, *sampler.corrupt_batch(h, t, r))))
        model.normalize_parameters()
        return float(total) / len(triples)

    return job.timed(epoch)


def torchkge_ranking(job: Job) -> dict[str, Any]:
    from torchkge.evaluation import LinkPredictionEvaluator

    model, (_, _, test), _ = _torchkge(job)

    @torch.no_grad()
    def rank() -> float:
        evaluator = LinkPredictionEvaluator(model, test)
        evaluator.evaluate(job.batch, verbose=False)
        return evaluator.mean_rank()[1]

    return job.timed(rank)


def pytorch_ranking(job: Job) -> dict[str, Any]:
    """Filtered ranks as one would write them: a matrix of scores, with known answers masked, and then a count."""
    graph = job.arrays()
    entities, relations = (torch.tensor(table, device=job.device) for table in job.tables(graph))
    test = torch.tensor(graph["test"], device=job.device).long()
    known = torch.tensor(np.concatenate([graph[split] for split in SPLITS]), device=job.device).long()
    half_squares = (entities**2).sum(1) / 2

    def scores_of(anchors: torch.Tensor, relation: torch.Tensor, sign: int) -> torch.Tensor:
        if job.interaction == "complex":
            (a, b), (c, d) = anchors.chunk(2, 1), relation.chunk(2, 1)
            return torch.cat([a * c - sign * b * d, b * c + sign * a * d], 1) @ entities.T
        if job.norm == 2:  # This has the order of the distances, and is quicker than `cdist`.
            return torch.addmm(-half_squares, anchors + sign * relation, entities.T)
        return -torch.cdist(anchors + sign * relation, entities, p=1)

    def side(anchor: int, answer: int, sign: int) -> Iterator[torch.Tensor]:
        keys, order = (known[:, anchor] * len(relations) + known[:, 1]).sort()
        for batch in test.split(128 if job.device == "cpu" else 1024):
            scores = scores_of(entities[batch[:, anchor]], relations[batch[:, 1]], sign)
            own, asked = scores.gather(1, batch[:, answer, None]), batch[:, anchor] * len(relations) + batch[:, 1]
            start, stop = (torch.searchsorted(keys, asked, right=right) for right in (False, True))
            query = torch.repeat_interleave(stop - start)
            fact = order[torch.arange(len(query), device=job.device) + (stop - (stop - start).cumsum(0))[query]]
            scores[query, known[fact, answer]] = -torch.inf
            yield 1 + (scores > own).sum(1) + (scores == own).sum(1) / 2

    return job.timed(lambda: torch.cat([*side(0, 2, 1), *side(2, 0, -1)]).double().mean().item())


def _pykeen_transe(job: Job) -> tuple[Any, Any, dict[str, np.ndarray]]:
    from pykeen.models import TransE
    from pykeen.triples import CoreTriplesFactory

    graph = job.arrays()
    factory = CoreTriplesFactory(torch.tensor(graph["train"]).long(), *graph["counts"].tolist())
    model = TransE(
        triples_factory=factory,
        random_seed=0,
        embedding_dim=job.dim,
        scoring_fct_norm=job.norm,
        loss="marginranking",
        loss_kwargs={"margin": job.margin},
    ).to(job.device)
    _copy(
        job,
        graph,
        *(part[0]._embeddings.weight for part in (model.entity_representations, model.relation_representations)),
    )
    return model, factory, graph


def _pykeen_epoch(loop: Any, factory: Any, batch: int) -> Any:
    """`num_epochs` is a total. Without raising it, a second call would return at once."""
    epochs = itertools.count(1)
    # PyKEEN goes on from the present weights only if the optimiser has state, and plain SGD has none.
    loop.optimizer.state[next(loop.model.parameters())]["started"] = True

    def epoch() -> float:
        number = next(epochs)
        losses = loop.train(
            factory, num_epochs=number, batch_size=batch, continue_training=True, use_tqdm=False, pin_memory=False
        )
        assert len(losses) == number
        return losses[-1]

    return epoch


def _pykeen_metric(job: Job, model: Any, graph: dict[str, np.ndarray], split: str, metric: str) -> float:
    from pykeen.evaluation import RankBasedEvaluator

    triples = {name: torch.tensor(graph[name]).long() for name in SPLITS}
    results = RankBasedEvaluator(metrics=[metric], add_defaults=False).evaluate(
        model,
        triples.pop(split),
        batch_size=job.batch,
        additional_filter_triples=list(triples.values()),
        use_tqdm=False,
    )
    return results.get_metric(f"both.realistic.{metric}")


def pykeen_transe(job: Job) -> dict[str, Any]:
    from pykeen.training import SLCWATrainingLoop

    model, factory, _ = _pykeen_transe(job)
    optimizer = torch.optim.SGD(model.parameters(), job.rate * job.batch)  # Its loss is a mean.
    loop = SLCWATrainingLoop(
        model=model, triples_factory=factory, optimizer=optimizer, automatic_memory_optimization=False
    )
    return job.timed(_pykeen_epoch(loop, factory, job.batch))


def pykeen_ranking(job: Job) -> dict[str, Any]:
    model, _, graph = _pykeen_transe(job)
    return job.timed(lambda: _pykeen_metric(job, model, graph, "test", "arithmetic_mean_rank"))


def pytorch_text_cnn(job: Job) -> dict[str, Any]:
    """TKGE as one would write it: sparse embeddings, texts padded to the batch's longest, and `conv1d`."""
    graph = job.arrays()
    tokens, train = (torch.tensor(graph[name], device=job.device).long() for name in ("tokens", "train"))
    tables = [torch.nn.Embedding(count, job.dim, sparse=True) for count in graph["counts"]]
    words, conv = (
        torch.nn.Embedding(int(tokens.max()) + 1, 100, padding_idx=0, sparse=True),
        torch.nn.Conv1d(100, job.dim, 2),
    )
    _copy(job, graph, *(table.weight for table in tables))
    words.weight.data *= 0.02
    torch.nn.init.normal_(conv.weight, std=200**-0.5)
    torch.nn.init.zeros_(conv.bias)
    optimizer = torch.optim.SGD(torch.nn.ModuleList([*tables, words, conv]).to(job.device).parameters(), job.rate)

    def ball(x: torch.Tensor) -> torch.Tensor:
        return x / x.norm(dim=-1, keepdim=True).clamp(min=1)

    def text(ids: torch.Tensor) -> torch.Tensor:
        lengths = (tokens[ids] > 0).sum(1).clamp(min=2)
        maps = conv(words(tokens[ids, : lengths.max()]).transpose(1, 2))
        overhangs = torch.arange(maps.shape[2], device=job.device) >= lengths[:, None, None] - 1
        return ball(maps.masked_fill(overhangs, -torch.inf).max(2).values.tanh())

    def step(batch: torch.Tensor) -> torch.Tensor:
        h, r, t = batch.T
        ids = torch.cat([h, t, torch.randint_like(h, len(tokens))])
        for_head = torch.rand(len(h), 1, device=job.device) < 0.5
        head, tail, other = torch.stack([tables[0](ids), text(ids)]).chunk(3, 1)
        right, wrong = (
            (a[:, None] + tables[1](r) - b[None]).norm(job.norm, -1)
            for a, b in ((head, tail), (other.where(for_head, head), tail.where(for_head, other)))
        )
        loss = _descend(optimizer, functional.relu(job.margin + right - wrong).sum())
        for table, rows in zip(tables, (ids, r), strict=True):
            table.weight.data[rows] = ball(table.weight.data[rows])
        return loss

    return job.timed(
        lambda: (
            float(sum(map(step, train[torch.randperm(len(train), device=job.device)].split(job.batch)))) / len(train)
        )
    )
