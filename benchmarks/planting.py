"""Plants wrong facts and duplicate entities in a graph, for `cleaning.py`."""

import dataclasses
import string

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.graph import Attributes, Graph


def wrong_facts(graph: Graph, share: float, rng: np.random.Generator) -> tuple[Graph, np.ndarray]:
    """The graph with this share of further facts in train, and those facts.

    Each is a true one with one end swapped for another entity that has the same role, all of which are equally likely.
    """
    facts, wanted = graph.triples, int(share * len(graph.triples))
    rows, ends = facts[rng.integers(len(facts), size=4 * wanted)], 2 * rng.integers(2, size=4 * wanted)
    for places in triples.groups(rows[:, 1] * 3 + ends):
        relation, end = rows[places[0], 1], ends[places[0]]
        rows[places, end] = rng.choice(np.unique(facts[facts[:, 1] == relation, end]), len(places))
    rows = triples.distinct(rows[~triples.contains(facts, rows) & (rows[:, 0] != rows[:, 2])])[:wanted]
    return dataclasses.replace(graph, train=rng.permutation(np.concatenate([graph.train, rows]))), rows


def typo(name: str, rng: np.random.Generator) -> str:
    """One letter is left out, added or replaced, or changes places with the next."""
    places = [place for place, letter in enumerate(name) if letter.isalpha()]
    if not places:
        return name
    at, letter = rng.choice(places), rng.choice(list(string.ascii_lowercase))
    start, own, rest = name[:at], name[at], name[at + 1 :]
    return start + [rest, letter + own + rest, letter + rest, rest[:1] + own + rest[1:]][rng.integers(4)]


def reordered(name: str, rng: np.random.Generator) -> str:
    words = name.split()
    if len(words) < 2:
        return typo(name, rng)
    cut = rng.integers(1, len(words))
    return " ".join(words[cut:] + words[:cut])


def part_of(text: str, rng: np.random.Generator) -> str:
    words = text.split()
    start = rng.integers(len(words) // 2 + 1)
    return " ".join(words[start : start + (len(words) + 1) // 2])


def any_name(name: str, rng: np.random.Generator) -> str:
    """One of the many ways in which real duplicates differ."""
    words = name.split()
    ways = [
        (15, name),
        (15, [name.upper(), name.lower(), "-".join(words), "".join(words), f"{name}."][rng.integers(5)]),
        (28, typo(name, rng)),
        (12, reordered(name, rng)),
        (7, " ".join(np.delete(words, rng.integers(len(words)))) if len(words) > 2 else f"The {name}"),
        (6, f"{name} {rng.choice(['Inc', 'Ltd', '(new)', '(old)', 'copy'])}"),
        (4, name.removesuffix("s") if name.endswith("s") else f"{name}s"),
        (6, typo(typo(name, rng), rng)),
        (6, " ".join([*(f"{word[0]}." for word in words[:-1]), words[-1]])),
        (1, f"{name} 2"),
    ]
    return ways[rng.choice(len(ways), p=[weight / 100 for weight, _ in ways])][1]


def duplicates(
    graph: Graph, share: float, rng: np.random.Generator, moved: float = 0.0, is_varied: bool = False
) -> tuple[Graph, np.ndarray]:
    """The graph with a twin for this share of its entities, and the pairs of original and twin.

    A twin has a typo or another word order, half of the description, and each fact and number with a chance of a half,
    but one fact at least.

    Args:
        moved: the share of its facts that the original loses.
        is_varied: draw all of this afresh for each twin, from a wider range.
    """
    facts, count = graph.triples, len(graph.entities)
    originals = rng.choice(np.unique(facts[:, ::2]), round(share * count), replace=False).tolist()
    names, descriptions, numbers = list(graph.names), list(graph.descriptions), graph.attributes.by_entity()
    added, is_kept = [], np.ones(len(facts), bool)
    for twin, original in enumerate(originals, count):
        name, text, taken, lost = names[original], descriptions[original], 0.5, moved
        if is_varied:
            taken, lost = min(rng.uniform(0.2, 1.2), 1), rng.choice([0, 0, 0.5, 1])
            reworded = f"{part_of(text, rng)} {part_of(descriptions[rng.integers(count)], rng)}" if text else ""
            names.append(name and any_name(name, rng))
            descriptions.append([text, "", reworded, part_of(text, rng), part_of(text, rng)][rng.integers(5)])
        else:
            names.append([typo, reordered][rng.integers(2)](name, rng))
            descriptions.append(part_of(text, rng))
        own = rng.permutation(np.flatnonzero((facts[:, ::2] == original).any(1)))
        chosen = own[: max(rng.binomial(len(own), taken), 1)]
        is_kept[chosen[: min(rng.binomial(len(chosen), lost), len(own) - 1)]] = False
        rows = facts[chosen]
        if is_varied and rng.random() < 0.15:  # The two disagree on a fact.
            other = rng.choice(facts[facts[:, 1] == rows[0, 1]])
            rows[0] = np.where(rows[0] == original, original, other)
        rows[:, ::2] = np.where(rows[:, ::2] == original, twin, rows[:, ::2])
        added.append(rows)
        numbers[twin] = {
            attribute: value * (1.01 if is_varied and rng.random() < 0.1 else 1)
            for attribute, value in numbers.get(original, {}).items()
            if rng.random() < taken
        }
    planted = dataclasses.replace(
        graph,
        entities=[*graph.entities, *(f"T{number:06}" for number in range(len(originals)))],
        train=triples.distinct(np.concatenate([facts[is_kept], *added])),
        valid=facts[:0],
        test=facts[:0],
        names=names,
        descriptions=descriptions,
        kinds=[*graph.kinds, *(graph.kinds[original] for original in originals)] if graph.kinds else (),
        attributes=Attributes.of(numbers),
    )
    return planted, np.stack([originals, np.arange(count, len(names))], 1)
