"""The pre-trained ranker and confidence that come with the package. `pretraining/run.py` makes them."""

import functools
import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from mkge_jax.reranking import features
from mkge_jax.reranking.confidence import Estimator
from mkge_jax.reranking.index import Index
from mkge_jax.reranking.logistic import Curve
from mkge_jax.reranking.network import Weights
from mkge_jax.reranking.stage import Reranker

FOLDER = Path(__file__).parents[1] / "data/pretrained"


def write(name: str, inputs: list[str], weights: Weights) -> None:
    arrays = {key: np.asarray(array, np.float32, order="C") for key, array in weights.items()}
    safetensors.numpy.save_file(arrays, FOLDER / f"{name}.safetensors", {"features": json.dumps(inputs)})


@functools.cache
def read(name: str) -> tuple[list[str], Weights]:
    """The names of a network's inputs, and its weights."""
    with safetensors.safe_open(FOLDER / f"{name}.safetensors", "numpy") as file:
        return json.loads(file.metadata()["features"]), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def ranker(index: Index) -> Reranker:
    """For the features and relations of this index."""
    return Reranker(*read("ranker")).reading(list(features.declared(index))).for_relations(index.facts.relations)


def confidence() -> Estimator:
    names, weights = read("confidence")
    return Estimator(names, Curve(**weights))
