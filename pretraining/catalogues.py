"""Made-up catalogues: the shape of a user's table, which no public benchmark has.

Items fall into hidden families, and each column follows the family more or less closely. The "text" and "picture"
features are noisy copies of a family's vector. Every strength is drawn anew for each catalogue.
"""

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.graph import Attributes, Graph, ReadyMade
from mkge_jax.graph.inputs import Inputs

_FEATURE_WIDTH = 96


class _Catalogue:
    def __init__(self, items: int, seed: int):
        self.rng = np.random.default_rng(seed)
        self.kinds: list[str] = []
        self.facts: list[np.ndarray] = []
        self.items = self.entities("item", items)
        self.families = int(np.clip(items / self.rng.uniform(6, 40), 3, 80))
        self.family = self.skewed(self.families, items)

    def entities(self, kind: str, count: int) -> np.ndarray:
        self.kinds += [kind] * count
        return np.arange(len(self.kinds) - count, len(self.kinds))

    def relation(self, heads: np.ndarray, tails: np.ndarray) -> None:
        rows = np.stack([heads, np.full(len(heads), len(self.facts)), tails], axis=1, dtype=np.int32)
        self.facts.append(triples.distinct(rows[heads != tails]))

    def skewed(self, values: int, count: int) -> np.ndarray:
        weights = np.arange(1, values + 1) ** -self.rng.uniform(0.2, 1.2)
        return self.rng.choice(values, count, p=weights / weights.sum())

    def values(self, count: int, causes: np.ndarray) -> np.ndarray:
        """One of `count` values for each of `causes`: mostly one of the few that its cause favours."""
        favourites, fidelity = self.rng.choice([1, 1, 2, 4]), self.rng.choice([0, 0.4, 0.6, 0.8, 0.9, 0.97, 1])
        favoured = self.rng.integers(count, size=(causes.max() + 1, favourites))
        own = favoured[causes, self.rng.integers(favourites, size=len(causes))]
        return np.where(self.rng.random(len(causes)) < fidelity, own, self.skewed(count, len(causes)))

    def column(self, kind: str, count: int, share: float = 1, mean: float = 1) -> np.ndarray:
        """A `share` of the items get `mean` values on average. The result is each item's first, or -1."""
        has_it = self.rng.random(len(self.items)) < share
        if share < 1 and self.rng.random() < 0.5:  # Whole families lack it.
            has_it = (self.rng.random(self.families) < share)[self.family] | (self.family == 0)
        holders = np.repeat(self.items, has_it * (1 + self.rng.poisson(mean - 1, len(self.items))))
        tails = self.entities(kind, count)[self.values(count, self.family[holders])]
        self.relation(holders, tails)
        first = np.full(len(self.items), -1)
        first[holders[::-1]] = tails[::-1]
        return first

    def parents(self, kind: str, children: np.ndarray) -> None:
        """Each of the items' values belongs to a larger one, which the items may state as well."""
        distinct, of_item = triples.numbered(children)
        count = max(len(distinct) // 4, 2)
        parent = self.entities(kind, count)[self.skewed(count, len(distinct))]
        self.relation(distinct, parent)
        if self.rng.random() < 0.5:
            self.relation(self.items, parent[of_item])

    def between_items(self) -> None:
        order = np.argsort(self.family + self.rng.normal(0, self.rng.uniform(0.05, 1), len(self.items)))
        first = self.rng.integers(len(order), size=int(len(order) * self.rng.uniform(0.2, 1)))
        heads, tails = order[first], order[(first + self.rng.integers(1, 6, len(first))) % len(order)]
        if self.rng.random() < 0.5:
            self.relation(np.append(heads, tails), np.append(tails, heads))
        else:
            self.relation(heads, tails)
            if self.rng.random() < 0.5:
                self.relation(tails, heads)

    def features(self, linked: np.ndarray, has_it: np.ndarray) -> ReadyMade:
        """A value of a column lies near its kind, and a little towards the items that have it."""
        rng, count = self.rng, len(self.kinds)
        _, kind = np.unique(self.kinds, return_inverse=True)
        own = rng.normal(size=(count, _FEATURE_WIDTH))
        own[self.items] += rng.uniform(0.1, 1.2) * rng.normal(size=(self.families, _FEATURE_WIDTH))[self.family]
        values = own + 0.6 * rng.normal(size=(kind.max() + 1, _FEATURE_WIDTH))[kind]
        echo = rng.choice([0, 0, 0.15, 0.4], len(self.facts))[linked[:, 1], None]
        np.add.at(values, linked[:, 0], echo * own[linked[:, 2]])
        return ReadyMade(Inputs(values.astype(np.float32) * has_it[:, None], has_it), "a catalogue", "made up")


def catalogue(items: int, seed: int) -> Graph:
    made = _Catalogue(items, seed)
    rng = made.rng
    category = made.column("category", made.families)
    made.parents("department", category)
    maker = made.column("maker", max(int(items / rng.uniform(3, 15)), 3))
    made.parents("country", maker)
    for number in range(rng.integers(1, 4)):
        made.column(f"choice {number}", int(rng.integers(2, 14)))
    for number in range(rng.integers(0, 3)):
        made.column(f"option {number}", int(rng.integers(3, 30)), share=rng.uniform(0.15, 0.8))
    for number in range(rng.integers(1, 3)):
        count = max(int(items / rng.uniform(2, 20)), 6)
        made.column(f"tag {number}", count, share=rng.choice([0.5, 1]), mean=rng.uniform(1.2, 4))
    if rng.random() < 0.6:
        made.between_items()

    facts, count = np.concatenate(made.facts), len(made.kinds)
    founded, usual_price = rng.normal(1990, 20, count), rng.normal(3, 1, count)
    numbers = {int(entity): {"year": float(founded[entity])} for entity in np.unique(maker)}
    year = founded[maker] + rng.normal(8, rng.uniform(2, 25), items)
    price = usual_price[category] + rng.normal(0, rng.uniform(0.1, 1.5), items)
    numbers |= {item: {"year": float(year[item]), "price": float(price[item])} for item in range(items)}
    covered = {"text": np.ones(count, bool), "image": np.arange(count) < items}
    return Graph(
        entities=[f"e{number}" for number in range(count)],
        relations=[f"r{number}" for number in range(len(made.facts))],
        train=facts,
        valid=NO_TRIPLES,
        test=NO_TRIPLES,
        names=[""] * count,
        descriptions=[""] * count,
        kinds=made.kinds if rng.random() < 0.5 else (),
        attributes=Attributes.of(numbers if rng.random() < 0.6 else {}),
        features={name: made.features(facts, has_it) for name, has_it in covered.items() if rng.random() < 0.4},
    )
