"""Clean train, valid and test splits."""

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import triples
from mkge_jax.graph.graph import SPLITS, Origin

MAX_HELD_OUT = 10_000
"""Triples in a split that we make: enough to measure by, and the rest is better spent on training."""


def complete(given: dict[str, np.ndarray], holdout: float, seed: int, origin: Origin) -> dict[str, np.ndarray]:
    """Counts duplicates once, takes valid and test triples out of train, and makes missing splits."""
    splits = {name: triples.distinct(rows) for name, rows in given.items()}
    origin.duplicates = sum(len(given[name]) - len(splits[name]) for name in given)
    if origin.duplicates:
        origin.notes.append(f"{origin.duplicates:,} duplicate triples count once.")
    if held := [rows for name, rows in splits.items() if name != "train"]:
        leaked = triples.contains(np.concatenate(held), splits["train"])
        splits["train"] = splits["train"][~leaked]
        origin.overlap = int(leaked.sum())
    if origin.overlap:
        origin.notes.append(f"{origin.overlap:,} valid or test triples were also in train and left it.")
    if len(held) == 2 and (both := int(triples.contains(*held).sum())):
        origin.notes.append(f"{both:,} triples are in both valid and test, so choices made on valid flatter test.")
    if not len(splits["train"]):
        raise UserError("There are no training triples.")
    if missing := [name for name in SPLITS if name not in splits]:
        splits |= _hold_out(splits["train"], missing, holdout, seed, origin)
    return splits


def _hold_out(train: np.ndarray, names: list[str], holdout: float, seed: int, origin: Origin) -> dict[str, np.ndarray]:
    """In a shuffled order, the first triple of every entity and relation stays in train."""
    order = np.random.default_rng(seed).permutation(len(train))
    needed = np.zeros(len(train), bool)
    for ids in (train[order][:, ::2], train[order, 1:2]):
        first = np.full(ids.max() + 1, len(train))
        for column in ids.T:
            np.minimum.at(first, column, np.arange(len(train)))
        needed[first[first < len(train)]] = True
    spare = order[~needed]
    wanted = min(int(holdout * len(train)), MAX_HELD_OUT)
    size = min(wanted, max(len(spare) // len(names), 1))
    chosen = np.concatenate([spare, order[needed][::-1]])[: size * len(names)]
    made = {name: train[np.sort(part)] for name, part in zip(names, np.split(chosen, len(names)), strict=True)}
    note = f"Held out {size:,} triples for {' and as many for '.join(names)} (--split_seed={seed})"
    if len(chosen) > len(spare):
        note += "; the graph is so sparse that this leaves some entities without a training triple"
    elif size < wanted:
        note += "; more would leave entities without a training triple"
    origin.notes.append(f"{note}. --holdout=0 trains on all of them." if holdout else "Nothing is held out.")
    return made | {"train": np.delete(train, chosen, axis=0)}
