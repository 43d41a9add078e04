"""`fill` against scikit-learn's logistic regression and boosted trees, on tables with 15% of their cells blanked.

    python benchmarks/filling.py --movies=movies.csv --openmoji=FOLDER

`movies.csv` is from vega-datasets. The OpenMoji folder has `entities.tsv`, `images/<id>.webp`, and `triples.tsv` with
the relations `in_subgroup`, `in_group` and `tagged`. It needs pandas and scikit-learn.

Every method gets the same blanked table and the same frozen features. The rivals choose their settings on a fifth of
the cells that are left, and are then fitted to all of them.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import QuantileTransformer

import mkge_jax
from mkge_jax import presets
from mkge_jax.filling import features
from mkge_jax.graph import words
from mkge_jax.io import sources, values

BLANKED = 0.15


def movies(path):
    """The table, its column of ids, and the columns that are never blanked."""
    return pd.read_csv(path, dtype=str, keep_default_na=False), "", ["Title"]


def openmoji(folder):
    entities, triples = (
        pd.read_csv(Path(folder, name), sep="\t", dtype=str, keep_default_na=False, quoting=3)
        for name in ("entities.tsv", "triples.tsv")
    )
    names = entities.set_index("id")["name"]
    tails = {relation: own.groupby("head")["tail"].agg(list) for relation, own in triples.groupby("relation")}
    table = entities[entities.kind == "emoji"][["id", "name"]].reset_index(drop=True)
    subgroups = table.id.map(tails["in_subgroup"].str[0])
    table["group"], table["subgroup"] = subgroups.map(tails["in_group"].str[0]).map(names), subgroups.map(names)
    table["tags"] = table.id.map(tails["tagged"].map(lambda own: "|".join(names[own])))
    table["picture"] = [str(Path(folder, "images", f"{label}.webp")) for label in table.id]
    return table.fillna(""), "id", ["id", "name", "picture"]


def blanked(table, kept, seed):
    columns = [name for name in table if name not in kept]
    hide = np.random.default_rng(seed).random((len(table), len(columns))) < BLANKED
    return table.assign(**table[columns].mask(hide, ""))


class Rivals:
    """The table as matrices: one-hot categories, TF-IDF words and lists, normal scores, and frozen features."""

    def __init__(self, table, id):
        (self.sheet,), graph = sources.load_tables(table, id=id)
        rows = [graph.entities.index(label) for label in self.sheet.ids]
        frozen, texts = features.of([self.sheet], graph, presets.check(), None), graph.texts
        self.blocks = {"words": TfidfVectorizer(analyzer=words.content_words).fit_transform([texts[r] for r in rows])}
        self.numbers = {}
        for column in self.sheet.columns:
            if column.is_relation:
                self.blocks[column.name] = TfidfVectorizer(analyzer=list).fit_transform(column.items())
            elif column.quantities:
                self.numbers[column.name] = column.quantities.numbers[:, None]
                scores = QuantileTransformer(n_quantiles=200, output_distribution="normal")
                scores = scores.fit_transform(self.numbers[column.name]).clip(-3, 3)
                self.blocks[column.name] = np.hstack([np.nan_to_num(scores), np.isnan(scores)])
        for name in frozen.keys() & {"text", "image"}:
            centred = frozen[name].values[rows] - frozen[name].values[rows].mean(0)
            self.blocks[name] = centred / np.linalg.norm(centred, axis=1, keepdims=True)
        self.blocks = dict(sorted(self.blocks.items()))
        # Trees do better, and are far quicker, on the main axes of a wide block than on its every column.
        self.narrow = {
            name: TruncatedSVD(min(32, block.shape[1]), random_state=0).fit_transform(block)
            if block.shape[1] > 32
            else sparse.csr_array(block).toarray()
            for name, block in self.blocks.items()
        } | self.numbers

    def _examples(self, column):
        """Rows with a value of theirs, a list's row once for each, and a mask of those that choose the settings."""
        rows, labels = map(np.array, zip(*((r, v) for r, own in enumerate(column.items()) for v in own), strict=True))
        return rows, labels, (np.random.default_rng(0).random(len(column.cells)) < 0.2)[rows]

    def logistic(self, column, asked):
        blocks = [sparse.csr_array(block) for name, block in self.blocks.items() if name != column.name]
        inputs = sparse.hstack(blocks).toarray().astype(np.float32)
        if inputs.shape[1] > len(inputs):  # The same model, in fewer dimensions.
            inputs = np.linalg.qr(inputs.T, mode="r").T
        (rows, labels, held), items = self._examples(column), column.items()
        choosing, model, accuracies = np.unique(rows[held]), LogisticRegression(warm_start=True, max_iter=100), {}
        for strength in (0.3, 1, 3, 10, 30, 100):
            guesses = model.set_params(C=strength).fit(inputs[rows[~held]], labels[~held]).predict(inputs[choosing])
            accuracies[strength] = np.mean([own in items[row] for own, row in zip(guesses, choosing, strict=True)])
        model = LogisticRegression(C=max(accuracies, key=accuracies.get), max_iter=300)
        return model.fit(inputs[rows], labels).predict(inputs[asked])

    def trees(self, column, asked):
        inputs = np.hstack([block for name, block in self.narrow.items() if name != column.name])
        settings = {"max_features": 0.3, "max_bins": 63, "l2_regularization": 1.0, "random_state": 0}
        if column.quantities:
            numbers = column.quantities.numbers
            model = HistGradientBoostingRegressor(loss="absolute_error", max_iter=200, **settings)
            return model.fit(inputs[~np.isnan(numbers)], numbers[~np.isnan(numbers)]).predict(inputs[asked])
        (rows, labels, held), items = self._examples(column), column.items()
        # Each value costs a tree in every round, so only the 100 commonest are offered.
        common = np.isin(labels, pd.Series(labels).value_counts().index[:100])
        choosing = np.unique(rows[held])
        model = HistGradientBoostingClassifier(max_iter=80, max_leaf_nodes=12, early_stopping=False, **settings)
        stages = model.fit(inputs[rows[common & ~held]], labels[common & ~held]).staged_predict(inputs[choosing])
        right = [sum(own in items[row] for own, row in zip(guesses, choosing, strict=True)) for guesses in stages]
        model.set_params(max_iter=len(right) - int(np.argmax(right[::-1])))
        return model.fit(inputs[rows[common]], labels[common]).predict(inputs[asked])


def calibration_error(confidence, right):
    """The mean gap between confidence and accuracy, over ten bins of equal width."""
    bins = np.minimum((confidence * 10).astype(int), 9)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def measure(table, id, kept, seed, rival_names):
    """Prints the figures, and returns each column's confidences with whether they were right."""
    given = blanked(table, kept, seed)
    rivals = Rivals(given, id)  # This stores the frozen features, so the time below is without them.
    start = time.process_time()
    filled = mkge_jax.fill(given, id=id, min_confidence=0)
    print(json.dumps({"rows": len(table), "fill's CPU seconds": round(time.process_time() - start, 1)}), flush=True)
    results, judged = [], {}
    for column in rivals.sheet.columns:
        name = column.name
        asked = np.flatnonzero((given[name] == "") & (table[name] != ""))
        if not len(asked):
            continue
        truth, ours = table[name].to_numpy()[asked], filled.iloc[asked]
        result = {"column": name, "cells": len(asked), "filled": int((ours[name] != "").sum())}
        if column.quantities:
            truth = np.array([values.value_of(cell) for cell in truth])
            result["median"] = np.abs(np.nanmedian(column.quantities.numbers) - truth).mean()
            if result["filled"]:
                middle, low, high = (ours[name + end].astype(str).map(values.value_of) for end in ("", "_low", "_high"))
                result |= {"fill": np.abs(middle - truth).mean(), "held": ((low <= truth) & (truth <= high)).mean()}
            if "trees" in rival_names:
                result["trees"] = np.abs(rivals.trees(column, asked) - truth).mean()
        else:
            truth = [set(cell.split("|")) if column.lists else {cell} for cell in truth]
            written = [cell.split("|") if column.lists else [cell] for cell in ours[name]]
            commonest = pd.Series([value for own in column.items() for value in own]).mode()[0]
            firsts = {"commonest": [commonest] * len(asked), "fill": [own[0] for own in written]}
            firsts |= {rival: getattr(rivals, rival)(column, asked) for rival in rival_names}
            for method, guesses in firsts.items():
                result[method] = np.mean([guess in own for guess, own in zip(guesses, truth, strict=True)])
            if result["filled"]:
                right = np.array([set(guess) <= own for guess, own in zip(written, truth, strict=True)])
                judged[name] = np.stack([ours[f"{name}_confidence"].to_numpy(float), right])
                result["calibration error"] = calibration_error(*judged[name])
        results.append(result)
        print(json.dumps({k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in result.items()}), flush=True)
    categories = pd.DataFrame([own for own in results if "commonest" in own])
    overall = categories[["commonest", "fill", *rival_names]].mean().to_dict()
    overall["calibration error"] = calibration_error(*np.hstack(list(judged.values())))
    if intervals := [own for own in results if "held" in own]:
        overall["held"] = np.average([own["held"] for own in intervals], weights=[own["cells"] for own in intervals])
    print(json.dumps({"all columns": {key: round(value, 4) for key, value in overall.items()}}), flush=True)
    return judged


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--movies")
    parser.add_argument("--openmoji")
    parser.add_argument("--seeds", type=int, default=1, help="how many choices of the cells to blank")
    parser.add_argument("--rivals", default="logistic,trees")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for read in (movies, openmoji):
        if location := getattr(arguments, read.__name__):
            rival_names = list(filter(None, arguments.rivals.split(",")))
            runs = [measure(*read(location), seed, rival_names) for seed in range(arguments.seeds)]
            errors = {name: calibration_error(*np.hstack([run[name] for run in runs])).round(4) for name in runs[0]}
            print(json.dumps({"calibration error over all seeds": errors}), flush=True)
