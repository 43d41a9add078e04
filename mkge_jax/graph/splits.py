"""Clean train, valid and test splits."""

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.graph import triples
from mkge_jax.graph.graph import SPLITS, Origin

MAX_HELD_OUT = 10_000
"""Triples in a split that we make: enough to measure by, and the rest is better spent on training."""


def complete(given: dict[str, np.ndarray], holdout: float, seed: int, origin: Origin) -> dict[str, np.ndarray]:
    """Counts duplicates once, keeps each triple in its latest split alone, and makes the missing splits."""
    splits = {name: _without_repeats(rows) for name, rows in given.items()}
    origin.duplicates = sum(len(given[name]) - len(splits[name]) for name in given)
    if origin.duplicates:
        origin.notes.append(f"{origin.duplicates:,} duplicate triples count once.")
    if held := [rows for name, rows in splits.items() if name != "train"]:
        leaked = triples.contains(np.concatenate(held), splits["train"])
        splits["train"] = splits["train"][~leaked]
        origin.overlap = int(leaked.sum())
    if origin.overlap:
        origin.notes.append(f"{origin.overlap:,} valid or test triples were also in train and left it.")
    if len(held) == 2 and (shared := triples.contains(splits["test"], splits["valid"])).any():
        splits["valid"] = splits["valid"][~shared]
        origin.notes.append(f"{shared.sum():,} triples are in both valid and test, and left valid.")
    if not len(splits["train"]):
        raise UserError("There are no training triples.")
    if missing := [name for name in SPLITS if name not in splits]:
        splits |= _hold_out(splits["train"], missing, holdout, seed, origin)
    return splits


def _without_repeats(rows: np.ndarray) -> np.ndarray:
    """As `triples.distinct`, but quick where few rows repeat, since only their heads' rows are compared."""
    (keys,) = triples.keys(rows)
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if not len(repeated):
        return rows
    sizes = [int(column.max()) + 1 for column in rows.T]
    has_repeats = np.zeros(sizes[0], bool)
    has_repeats[np.unravel_index(repeated, sizes)[0]] = True
    suspect = has_repeats[rows[:, 0]]
    places = np.flatnonzero(suspect)
    first_of_each = np.unique(triples.keys(rows[places])[0], return_index=True)[1]
    kept = ~suspect
    kept[places[first_of_each]] = True
    return np.compress(kept, rows, axis=0)


def _hold_out(train: np.ndarray, names: list[str], holdout: float, seed: int, origin: Origin) -> dict[str, np.ndarray]:
    """In a shuffled order, the first triple of every entity and relation stays in train."""
    wanted = min(int(holdout * len(train)), MAX_HELD_OUT)
    order = np.random.default_rng(seed).permutation(len(train))
    # Whether a triple is a first depends on earlier ones alone, so the start of the order is often enough.
    seen = min(4 * wanted * len(names), len(train))
    needed = _firsts(train[order[:seen]])
    while seen < len(train) and (~needed).sum() < wanted * len(names):
        seen = min(2 * seen, len(train))
        needed = _firsts(train[order[:seen]])
    spare, last_resort = order[:seen][~needed], order[:seen][needed][::-1]
    size = min(wanted, max(len(spare) // len(names), 1))
    chosen = np.concatenate([spare, last_resort])[: size * len(names)]
    made = {name: train[np.sort(part)] for name, part in zip(names, np.split(chosen, len(names)), strict=True)}
    note = f"Held out {size:,} triples for {' and as many for '.join(names)} (--split_seed={seed})"
    if len(chosen) > len(spare):
        note += "; the graph is so sparse that this leaves some entities without a training triple"
    elif size < wanted:
        note += "; more would leave entities without a training triple"
    origin.notes.append(f"{note}. --holdout=0 trains on all of them." if holdout else "Nothing is held out.")
    kept = np.ones(len(train), bool)
    kept[chosen] = False
    return made | {"train": np.compress(kept, train, axis=0)}


def _firsts(rows: np.ndarray) -> np.ndarray:
    """`bool[len(rows)]`: whether a row is the first to have one of its entities, or its relation."""
    is_first = np.zeros(len(rows), bool)
    for ids in (rows[:, [0, 2]], rows[:, [1]]):
        first = np.full(ids.max(initial=0) + 1, len(rows))
        for column in ids.T:
            np.minimum.at(first, column, np.arange(len(rows)))
        is_first[first[first < len(rows)]] = True
    return is_first
