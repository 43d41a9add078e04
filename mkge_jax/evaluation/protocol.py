"""The evaluation protocol: the contents of `metrics.json`."""

from typing import Any

from jax.sharding import Mesh

from mkge_jax.errors import UserError, require
from mkge_jax.evaluation import final, metrics, truth
from mkge_jax.graph import triples
from mkge_jax.model.trained import Model
from mkge_jax.retrieval import ranking


def evaluate(model: Model, split: str = "test", mesh: Mesh | None = None, ranker: str = "auto") -> dict[str, Any]:
    """Link and relation prediction on one split, as in `metrics.json`. Only the training triples count as evidence.

    Args:
        ranker: `portable` keeps a GPU from using the L1 kernel.
    """
    require(model, Model, "model", "a Model")
    if split not in ("valid", "test"):
        raise UserError(f"--split={split} must be valid or test.")
    if ranker not in ("auto", "portable"):
        raise UserError(f"--ranker={ranker} must be auto or portable.")
    asked, train = model.splits[split], model.graph.train
    if not len(asked):
        raise UserError(f"The model's data has no {split} triples.")
    by_view, of_relations = {}, None
    if model.has_vectors:
        rank = ranking.Ranker(asked, model.known, mesh, ranker)
        by_view = {name: rank(model.view(name)) for name in ["score_fn", *model.paper_views]}
        of_relations = _both(ranking.rank_relations(model.view("score_fn"), asked, model.known))
    index = model.train_only_index_on(mesh)
    default = final.ranks(model, asked, split == "valid", index) if model.mined else by_view["score_fn"]
    filtered = default.filtered
    slices = {
        "not_inverse": ~triples.reversed_in(train, asked),
        "unseen_entity": ~model.graph.trained[asked[:, ::2]].all(1),
    }
    return {
        "split": split,
        "triples": len(asked),
        "link_prediction": {name: _both(ranks) for name, ranks in ({"default": default} | by_view).items()},
        "most_frequent": _both(final.ranks_by_frequency(model, asked)),
        "relation_prediction": of_relations,
        "per_relation": {
            model.relations[asked[rows[0], 1]]: {
                "triples": len(rows),
                "head": metrics.summarise(filtered[0, rows]),
                "tail": metrics.summarise(filtered[1, rows]),
            }
            for rows in triples.groups(asked[:, 1])
        },
        "slices": {
            name: {"triples": int(rows.sum()), "filtered": metrics.summarise(filtered[:, rows])}
            for name, rows in slices.items()
        },
        "missing_share": model.missing_shares,
        # Confidence may have been fitted on the valid triples, so only the test triples can measure it.
        "confidence": truth.calibration(model, index) if split == "test" else None,
        "classification": truth.classification(model, index, split),
    }


def _both(ranks: ranking.Ranks) -> dict[str, metrics.Metrics | None]:
    return {"raw": metrics.summarise(ranks.raw), "filtered": metrics.summarise(ranks.filtered)}
