"""New entities: the model beside logistic regression and nearest neighbours on the same frozen features.

    python benchmarks/baselines.py runs/wn9-text-only runs/picture-only

Each workdir holds a run with --unseen, and its test triples with one new end are used.
A baseline gives each new entity a distribution over the answers of each role.
Asked for the new entity, it ranks by that same probability, with all trained entities last. The model is given
that help too, and is also shown without it. A baseline's setting is chosen on trained entities that it has not seen.
"""

import sys
from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch

import mkge_jax
from mkge_jax.evaluation import final, metrics
from mkge_jax.graph import triples
from mkge_jax.retrieval.scan import half_places

Baseline = Callable[[np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]
"""`[asked, classes]`, from the features and the class of each fact, the features asked about, and a setting."""


def neighbours(features: np.ndarray, classes: np.ndarray, asked: np.ndarray, sharpness: float) -> np.ndarray:
    votes = np.exp(sharpness * (asked @ features.T - 1))
    by_class = votes @ scipy.sparse.csr_array((np.ones(len(classes)), (np.arange(len(classes)), classes)))
    return by_class / by_class.sum(1, keepdims=True)


def regression(features: np.ndarray, classes: np.ndarray, asked: np.ndarray, inverse_penalty: float) -> np.ndarray:
    """scikit-learn's multinomial model and penalty. Its own solver is too slow for thousands of classes."""
    inputs, targets, count = torch.tensor(features).float(), torch.tensor(classes), int(classes.max()) + 1
    weights, bias = (torch.zeros(shape, requires_grad=True) for shape in ((features.shape[1], count), (count,)))
    solver = torch.optim.LBFGS([weights, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def cost() -> torch.Tensor:
        solver.zero_grad()
        loss = torch.nn.functional.cross_entropy(inputs @ weights + bias, targets, reduction="sum")
        total = (loss + weights.square().sum() / (2 * inverse_penalty)) / len(targets)
        total.backward()
        return total

    solver.step(cost)
    return (torch.tensor(asked).float() @ weights + bias).softmax(1).detach().numpy()


BASELINES = {"nearest neighbours": (neighbours, (10, 20, 40)), "logistic regression": (regression, (10, 100))}


def mrr(
    model: mkge_jax.Model, features: np.ndarray, train: np.ndarray, test: np.ndarray, baseline: Baseline, setting: float
) -> float:
    """`test` has one end with no triple in `train`. Both ends are asked for, as in the model's own figure."""
    known, count = model.known_index, len(model.entities)
    is_new, has_features = ~triples.occurring(train, count), features.any(1)
    new = np.flatnonzero(is_new & has_features)
    facts, asked = (triples.by_role(own, known.relations) for own in (train, test))
    asked, reciprocal_ranks = asked[is_new[asked[:, 0]]], []
    for rows in triples.groups(asked[:, 1]):
        role = asked[rows[:1], 1]
        own = facts[(facts[:, 1] == role) & has_features[facts[:, 0]]]
        scores = np.zeros((len(new), count), np.float32)
        if len(own):
            answers, classes = triples.numbered(own[:, 2])
            scores[:, answers] = baseline(features[own[:, 0]], classes, features[new], setting)
        for anchor, _, answer in asked[rows]:
            backward = np.full(count, -1, np.float32)
            backward[new] = scores[:, answer]
            for given, its_role, wanted, row in (
                (anchor, role, answer, scores[new.searchsorted(anchor)]),
                (answer, known.opposite(role), anchor, backward),
            ):
                others = known.answers(np.array([given]), its_role).pairs()[1]
                reciprocal_ranks.append(1 / (1 + half_places(np.delete(row, others), row[wanted]).sum() / 2))
    return float(np.mean(reciprocal_ranks))


def compare(workdir: str) -> dict[str, float]:
    model = mkge_jax.load(workdir)
    train, test, trained = model.graph.train, model.graph.test, model.graph.trained
    test = test[trained[test[:, ::2]].sum(1) == 1]  # A baseline can say nothing about two new entities.
    is_new = triples.occurring(test, len(trained)) & ~trained
    parts = [own for own in model.inputs.values() if own.present[is_new].mean() > 0.5]
    features = np.hstack([(own.values - own.values[own.present].mean(0)) * own.present[:, None] for own in parts])
    features /= np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    is_tried = (np.random.default_rng(0).random(len(trained)) < 0.1) & features.any(1) & trained
    ends = is_tried[train[:, ::2]].sum(1)
    fitted, tried = train[ends == 0], train[ends == 1]
    tried = tried[(triples.occurring(fitted, len(trained)) | is_tried)[tried[:, ::2]].all(1)]
    figures = {"mkge_jax": metrics.mrr(final.ranks(model, test).filtered)}
    for name, (baseline, settings) in BASELINES.items():
        best = max(settings, key=lambda setting: mrr(model, features, fitted, tried, baseline, setting))
        figures[name] = mrr(model, features, train, test, baseline, best)
    return figures


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print(f"| | mkge_jax | {' | '.join(BASELINES)} |\n|---|--:|--:|--:|")
    for workdir in sys.argv[1:]:
        print(f"| {workdir} | {' | '.join(f'{value:.3f}' for value in compare(workdir).values())} |", flush=True)
