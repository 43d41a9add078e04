"""`audit` and `duplicates` against simple baselines, on graphs in which `planting.py` has planted faults.

    python benchmarks/cleaning.py audit codex-s wn9 openmoji db15k
    python benchmarks/cleaning.py duplicates codex-s wn9 openmoji db15k --seeds=5
    python benchmarks/cleaning.py fit wordnet fb15k237 mkg-w movies.csv --nameless fb15k237 ilpc2022-small

A graph is anything that `--data` takes, and a `.csv` file is a wide table. `audit` first trains the default model on
the graph with its wrong facts. `fit` prints the weights of `mkge_jax/cleaning/weights.py`. It needs scikit-learn.
"""

import argparse
import dataclasses
import time
from pathlib import Path

import numpy as np
import planting
from scipy import optimize, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import mkge_jax
from mkge_jax import pipeline
from mkge_jax.cleaning import weights
from mkge_jax.cleaning.comparing import Comparison
from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import catalogue
from mkge_jax.modalities.protocol import Context
from mkge_jax.pretrained import choice

WRONG, DUPLICATED = 0.05, 0.01
FIXED = {
    "related": -5.0,
    "usual_difference": -1.0,
    "namesakes": -0.5,
    "numbers_equal": 8.0,
    "image_same": 3.0,
    "name_number": -1.0,
}
"""Weights that a fit cannot tell: its graphs have few sequels, or products that share a picture or a price."""


def load(data, args):
    graph = mkge_jax.load_graph(data, id="" if data.endswith(".csv") else None)
    return dataclasses.replace(graph, pictures={}) if data in args.no_pictures else graph


def row(*cells):
    print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else cell for cell in cells)} |", flush=True)


def audit(args):
    row("", "AUC", "precision", "AUC of score_fn", "its precision", "CPU s, top 50", "all facts", "default run")
    for data in args.graphs:
        graph, wrong = planting.wrong_facts(load(data, args), WRONG, np.random.default_rng(0))
        seconds = [time.process_time()]
        model = mkge_jax.train(mkge_jax.configure(graph), graph).model
        for top_k in (50, 10**9):
            seconds.append(time.process_time())
            found = mkge_jax.audit(dataclasses.replace(model), top_k)
        run, few, every = np.diff([*seconds, time.process_time()])
        found = [own for own in found if own.relation in model.relations]
        facts = model.ids([(own.head, own.relation, own.tail) for own in found])
        is_wrong, figures = triples.contains(wrong, facts), []
        scores = [mkge_jax.score_fn(model.params, facts, side=side) for side in ("head", "tail")]
        for doubt in (-np.arange(len(found)), -np.add(*scores)):
            figures += [roc_auc_score(is_wrong, doubt), is_wrong[np.argsort(-doubt)[: len(wrong)]].mean()]
        row(Path(data).name, *figures, *(f"{own:.0f}" for own in (few, every, run)))


def frozen_features(graph):
    """As the default run has them."""
    wanted, context = (
        [name for name in graph.modalities if name in ("text", "image")],
        Context(choice.feature_folder(None)),
    )
    if not wanted:
        return {}
    config = mkge_jax.configure(graph, modalities=wanted)
    inputs = pipeline.prepare(config, graph, catalogue.encoders(config, graph, context.feature_dir), context)
    return {modality.name: own for modality, own in inputs.items()}


def compared(graph, spaces):
    return Comparison(graph, Facts(graph.triples, len(graph.entities), len(graph.relations)), spaces)


def most_alike(graph, documents, count, **options):
    """The pairs of one kind with the highest cosines between their TF-IDF rows."""
    if not any(documents):
        return np.zeros((0, 2), int)
    rows, kinds, found = (
        TfidfVectorizer(**options).fit_transform(documents),
        np.array(graph.kinds or [""] * len(documents)),
        [],
    )
    for start in range(0, len(documents), 1000):
        cosines = (rows[start : start + 1000] @ rows.T).tocoo()
        first, second = cosines.row + start, cosines.col
        kept = np.flatnonzero((first < second) & (cosines.data > 0.3))
        kept = kept[kinds[first[kept]] == kinds[second[kept]]]
        found.append(np.stack([first[kept], second[kept], cosines.data[kept]], 1))
    found = np.random.default_rng(0).permutation(np.concatenate(found))
    return found[np.argsort(-found[:, 2].round(6), kind="stable")[:count], :2].astype(int)


def duplicates(args):
    row("", "precision", "name trigrams", "shared facts", "CPU s")
    for data in args.graphs:
        original, figures = load(data, args), []
        for seed in range(args.seeds):
            graph, planted = planting.duplicates(original, DUPLICATED, np.random.default_rng(seed), args.moved)
            spaces, start = frozen_features(graph), time.process_time()
            comparison = compared(graph, spaces)
            ours, seconds = (
                comparison.pairs[triples.top(comparison.log_odds, len(planted))],
                time.process_time() - start,
            )
            facts = [[] for _ in graph.entities]
            for anchor, role, answer in triples.by_role(graph.triples, len(graph.relations)).tolist():
                facts[anchor].append((role, answer))
            by_name = most_alike(graph, graph.names, len(planted), analyzer="char_wb", ngram_range=(3, 3))
            by_facts = most_alike(graph, facts, len(planted), analyzer=list)
            figures.append(
                [*(triples.contains(planted, own).sum() / len(planted) for own in (ours, by_name, by_facts)), seconds]
            )
        row(Path(data).name, *np.mean(figures, axis=0).tolist())


def fit(args):
    """A logistic regression on twins of many sorts. A small graph counts several times."""
    rng, parts = np.random.default_rng(1000), []
    for data, is_nameless in [(data, False) for data in args.graphs] + [(data, True) for data in args.nameless]:
        original = load(data, args)
        if is_nameless:
            blank = [""] * len(original.entities)
            original = dataclasses.replace(
                original, entities=[f"e{n}" for n in range(len(blank))], names=blank, descriptions=blank
            )
        is_small = len(original.entities) < 10_000
        for _ in range(3 if is_small else 1):
            graph, planted = planting.duplicates(original, 0.03 if is_small else DUPLICATED, rng, is_varied=True)
            spaces = frozen_features(graph)
            if pictures := spaces.get("image"):  # Most twins get the same picture, or one that is more or less like it.
                values, present = pictures.select(planted[:, 0])
                noise = rng.normal(size=values.shape) * pictures.values[pictures.present].std(0)
                values = values + noise.astype(np.float32) * rng.choice(np.float32([0, 0, 0.3, 1, 1]), (len(values), 1))
                twins = Inputs(values, present & (rng.random(len(present)) < 0.7))
                spaces["image"] = pictures.overlaid(planted[:, 1], twins, len(graph.entities))
            comparison = compared(graph, spaces)
            columns = [comparison.features.get(name, np.zeros(len(comparison.pairs))) for name in weights.WEIGHTS]
            parts.append((np.stack(columns, 1, dtype=np.float32), triples.contains(planted, comparison.pairs)))
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    is_plain = ~labels & (features @ [*weights.WEIGHTS.values()] + weights.BIAS < -7)  # A tenth of them stand for all.
    kept = ~is_plain | (rng.random(len(labels)) < 0.1)
    features, labels, counts = features[kept].astype(float), labels[kept], np.where(is_plain[kept], 10, 1)

    def loss(numbers):
        own, logits = numbers[1:], features @ numbers[1:] + numbers[0]
        errors = (special.expit(logits) - labels) * counts
        value = counts @ (np.logaddexp(0, logits) - labels * logits) + 0.05 * own @ own
        return value, np.append(errors.sum(), errors @ features + 0.1 * own)

    bounds = [
        (FIXED[name],) * 2 if name in FIXED else (0, None) if weight > 0 else (None, 0)
        for name, weight in weights.WEIGHTS.items()
    ]
    start, options = [weights.BIAS, *weights.WEIGHTS.values()], {"ftol": 1e-12, "maxiter": 200}
    bias, *fitted = (
        optimize.minimize(loss, start, jac=True, bounds=[(None, None), *bounds], options=options).x.round(1).tolist()
    )
    print(f"BIAS = {bias}\nWEIGHTS = {dict(zip(weights.WEIGHTS, fitted, strict=True))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["audit", "duplicates", "fit"])
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--seeds", type=int, default=5, help="for duplicates")
    parser.add_argument("--moved", type=float, default=0.0, help="the share of a twin's facts that its original loses")
    parser.add_argument("--no_pictures", nargs="*", default=[], help="those of the graphs whose pictures are left out")
    parser.add_argument("--nameless", nargs="*", default=[], help="for fit: further graphs, read without their text")
    args = parser.parse_args()
    globals()[args.job](args)


if __name__ == "__main__":
    main()
