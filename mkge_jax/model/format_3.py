"""A model of format 3 as format 4 has it. It keeps its own networks and its confidence, and answers as it did."""

from typing import Any

import numpy as np

from mkge_jax.reranking import network
from mkge_jax.reranking.network import Weights

Tree = dict[str, Any]

_SETTINGS_GONE = ("simulated_newcomer_odds", "hidden")
_SETTINGS_THEN = {"neighbour_weight": 0.0, "popularity_weight": 0.0, "quota_weight": 0.0}
_UNCLIPPED = 2.0**-4
"""A scale at which the network does not clip a feature."""
_OF_THE_ENDS = (
    "counts: times the answer",
    "counts: candidate's degree",
    "kind: lift",
    "query: is new",
    "query: known answers",
    "query: degree",
    "query: lift",
)


def to_format_4(manifest: Tree, tree: Tree) -> tuple[Tree, Tree]:
    settings = {name: value for name, value in manifest["stage_settings"].items() if name not in _SETTINGS_GONE}
    manifest, tree = manifest | {"stage_settings": settings | _SETTINGS_THEN}, dict(tree)
    if "reranker" in tree:
        manifest["features"] = [*manifest["features"], "counts: candidate is new"]
        tree["reranker"] = {"networks": _as_one(**tree["reranker"])}
    elif "mined" in tree:
        manifest["features"] = ["prior: pull", "counts: candidate's need"]
        tree["reranker"] = {"networks": _fixed_weights(len(manifest["relations"]))}
    if curve := dict(tree.get("calibration", {})):
        spaces = sorted(tree["mined"]["bases"]) if "mined" in tree else []
        manifest["calibration"] = {"estimator": _inputs_of_confidence(spaces)}
        tree["calibration"] = {"directions": {"for_head": curve.pop("for_head")}, "estimator": curve}
        if "screen" in tree:
            manifest["calibration"]["screen"] = _inputs_of_the_screen(spaces)
            tree["calibration"] |= {"screen": tree["screen"]["curve"], "bar": tree["screen"]["bar"]}
    return manifest, tree


def _as_one(networks: Weights, newcomer_networks: Weights | None = None, newcomer_odds: Any = 0) -> Weights:
    """The two sets of networks side by side, with an output for each. The odds are the weight of one more feature."""
    sets = [networks, newcomer_networks] if newcomer_networks else [networks]

    def beside(name: str) -> np.ndarray:
        return np.concatenate([own[name] for own in sets], axis=-1)

    def apart(blocks: list[np.ndarray]) -> np.ndarray:
        """Each set's units read only its own."""
        zeros = np.zeros_like(blocks[0])
        return np.block([[blocks[0], zeros], [zeros, blocks[1]]]) if len(blocks) > 1 else blocks[0]

    def outputs(name: str) -> np.ndarray:
        return np.stack([sets[0][name], sets[-1][name]], axis=-1)

    def with_row(array: np.ndarray, value: Any) -> np.ndarray:
        return np.concatenate([array, np.full_like(array[:, :1], value)], axis=1)

    gains, biases = zip(*(np.split(own["by_role"], 2, axis=-1) for own in sets), strict=True)
    return {
        "centre": with_row(networks["centre"], 0),
        "scale": with_row(networks["scale"], 1),
        "first": with_row(beside("first"), 0),
        "first_bias": beside("first_bias"),
        "by_role": np.concatenate([*gains, *biases], axis=-1),
        "second": apart([own["second"] for own in sets]),
        "overview": apart([own["overview"] for own in sets]),
        "second_bias": beside("second_bias"),
        "last": apart([own["last"][..., None] for own in sets]) if newcomer_networks else outputs("last"),
        "linear": with_row(outputs("linear"), newcomer_odds),
        "prior": outputs("prior"),
    }


def _fixed_weights(relations: int) -> Weights:
    """A model with too few valid triples had no networks. It ranked by the prior, less the pull, plus the need."""
    weights = network.blank(2, 1, 1) | {"by_role": np.zeros((1, relations, 2, 2), np.float32)}
    weights["scale"][:], weights["prior"][:] = _UNCLIPPED, 1 / network.PRIOR_WEIGHT - 1
    weights["linear"][0] = np.array([[-1], [1]]) / _UNCLIPPED
    return weights


def _inputs_of_confidence(spaces: list[str]) -> list[str]:
    """A model had spaces if it had a second stage."""
    names = ["verdict: log probability", "query: need", "verdict: logit", "vectors: score", "vectors: log softmax"]
    names += [*_OF_THE_ENDS, "query: answers for each anchor", "query: facts of the relation"]
    if spaces:
        names += ["link: confidence", "mention: confidence", "paths: best of 2 steps", "paths: summed of 2 steps"]
        names += ["vectors: reversed", "fused: holders max"]
    if "text" in spaces:
        names += ["query: anchor has text", "query: candidate has text"]
    return [*names, "verdict: best"]


def _inputs_of_the_screen(spaces: list[str]) -> list[str]:
    names = ["kind: share", "query: need", "vectors: score", "vectors: reversed", *_OF_THE_ENDS]
    return [*names, "link: confidence", "mention: confidence", *sorted(f"{space}: direct" for space in spaces)]
