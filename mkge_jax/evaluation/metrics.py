"""From ranks to figures, on the host in float64."""

import numpy as np

Metrics = dict[str, float]


def summarise(ranks: np.ndarray) -> Metrics | None:
    """Mean rank, mean reciprocal rank and hits as fractions, or None without any rank."""
    if not ranks.size:
        return None
    ranks = ranks.astype(np.float64)
    hits = {f"hits@{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
    return {"mr": float(ranks.mean()), "mrr": mrr(ranks), **hits}


def mrr(ranks: np.ndarray) -> float:
    return float(np.mean(1 / ranks))
