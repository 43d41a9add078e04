"""What speaks for and against two entities being one: a few numbers for each pair that `candidates` finds."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from mkge_jax.cleaning import candidates, spelling
from mkge_jax.cleaning.weights import BIAS, WEIGHTS
from mkge_jax.graph import triples, words
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs

Features = dict[str, np.ndarray]
_CELLS_AT_ONCE = 2**22
_EXPECTED = {
    spelling.SAME: 0.01,
    spelling.PUNCTUATION: 0.01,
    spelling.ORDER: 0.005,
    spelling.TYPO: 0.01,
    spelling.PLURAL: 0.001,
    spelling.NEAR_WORD: 0.001,
    spelling.LONGER: 0.005,
}
"""For each entity, the pairs with such names that duplicates may explain. Many more are the way that this graph is."""
_SINGLE = 0.9
"""A role takes one answer if this share of its holders have just one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Tokens:
    """A set of words, facts or values for each entity. `weighted` holds each token's rarity, in nats."""

    weighted: sparse.csr_array

    @classmethod
    def of_cells(cls, entity: np.ndarray, token: np.ndarray, count: int) -> "Tokens":
        distinct, token = triples.numbered(token)
        rarity = np.log((len(triples.numbered(entity)[0]) + 10) / np.bincount(token)).astype(np.float32)
        return cls(sparse.csr_array((rarity[token], (entity, token)), (count, len(distinct))))

    @classmethod
    def of(cls, sets: Sequence[Collection[str]]) -> "Tokens":
        numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        token = np.fromiter((numbers[token] for own in sets for token in sorted(own)), np.int64)
        return cls.of_cells(np.arange(len(sets)).repeat([len(own) for own in sets]), token, len(sets))

    def overlap(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight that each pair shares, and the whole weight of its smaller and its larger set."""
        sizes = self.weighted.sum(1)[pairs]
        return shared(self.weighted, pairs), sizes.min(1), sizes.max(1)


def shared(matrix: sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    """Of each pair's shorter row, the sum over the columns that the other has too. So a hub costs nothing more."""
    lengths, width = np.diff(matrix.indptr), matrix.shape[1]
    matrix.sort_indices()
    cells = np.arange(len(lengths)).repeat(lengths) * width + matrix.indices
    short, long = np.where(lengths[pairs[:, 0]] <= lengths[pairs[:, 1]], pairs.T, pairs.T[::-1]).astype(np.int64)
    result = np.zeros(len(pairs), np.float32)
    for part in _parts(lengths[short]):
        pair, place = triples.spans(matrix.indptr[short[part]], lengths[short[part]])
        is_shared = triples.find(cells, long[part][pair] * width + matrix.indices[place])[1]
        result[part] = np.bincount(pair, matrix.data[place] * is_shared, len(short[part]))
    return result


def _parts(costs: np.ndarray) -> Iterator[slice]:
    starts = triples.run_starts(costs.cumsum() // _CELLS_AT_ONCE).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(costs)]))


def _rival(pairs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`[pairs, 2]`: for each of the two, the highest value that it has in another pair, or 0."""
    ends, own = pairs.ravel(), values.repeat(2)
    order = np.lexsort((-own, ends))
    place = triples.place_in_run(ends[order])
    best, second = np.zeros((2, ends.max(initial=0) + 1), np.float32)
    best[ends[order[place == 0]]], second[ends[order[place == 1]]] = own[order[place == 0]], own[order[place == 1]]
    return np.where(own >= best[ends], second[ends], best[ends]).reshape(-1, 2)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.minimum(part / np.maximum(whole, 1e-6), 1)


class Comparison:
    """
    Args:
        spaces: the frozen features of `text` and `image`, where there are any.

    Attributes:
        pairs: `int[pairs, 2]`, each once.
        is_single: `bool[roles]`: whether a role takes one answer.
        features: by name, a number for each pair, which is 0 where nothing can be compared.
    """

    def __init__(self, graph: Graph, facts: Facts, spaces: Mapping[str, Inputs]):
        self.graph, self.facts, self.names = graph, facts, spelling.names(graph)
        count, given = len(graph.entities), graph.attributes
        self._described = [set(words.content_words(text)) for text in graph.descriptions]
        self._trigrams = Tokens.of([spelling.trigrams(name.words) for name in self.names])
        self._words, self._text = Tokens.of([set(name.words) for name in self.names]), Tokens.of(self._described)
        self._anchor, self._role = facts.anchor.repeat(facts.sizes), facts.role.repeat(facts.sizes)
        self._links = Tokens.of_cells(self._anchor, facts.key(facts.answer, self._role), count)
        values = triples.numbered(given.value)[1] * len(given.names) + given.attribute
        self._values = Tokens.of_cells(given.entity, values, count)
        self._spaces = {name: _unit(own) for name, own in spaces.items() if own.present.sum() > 1}
        self.is_single = np.bincount(facts.role, facts.sizes == 1, facts.roles) >= _SINGLE * (facts.holders + 1)
        self.pairs = self._candidates()
        self.features = self._of_names()
        is_spelled_alike = np.any([self.features[f"name_{sort}"] for sort in spelling.ALIKE], axis=0)
        rest = self._of_text() | self._of_facts(is_spelled_alike) | self._of_numbers()
        for name, unit in self._spaces.items():
            rest |= self._of_vectors(name, unit)
        # A sequel or another size of a product is like its original in every way, so that says little.
        is_variant = self.features["name_variant"] | self.features["name_number"]
        worth = np.select([is_variant, self.features["name_longer"]], [0.3, 0.6], 1)
        self.features["slip_lead"] = self.features["name_lead"] * is_spelled_alike
        self.features["name_lead"] *= np.select([is_variant, is_spelled_alike], [worth, 0], 1)
        self.features |= {name: own * worth if WEIGHTS[name] > 0 else own for name, own in rest.items()}

    @property
    def log_odds(self) -> np.ndarray:
        return sum((WEIGHTS[name] * own for name, own in self.features.items()), np.full(len(self.pairs), BIAS))

    def numbers_of(self, entity: int) -> dict[str, float]:
        given = self.graph.attributes
        rows = slice(*given.entity.searchsorted([entity, entity + 1]))
        return {
            given.names[a]: v for a, v in zip(given.attribute[rows].tolist(), given.value[rows].tolist(), strict=True)
        }

    def _candidates(self) -> np.ndarray:
        count, names = len(self.names), self.names
        kinds = np.unique(["", *(self.graph.kinds or [""] * count)], return_inverse=True)[1][1:] - 1
        # One slip leaves the start or the end of a name as it was.
        keys = [n.letters for n in names], [n.letters[::-1] for n in names], [" ".join(sorted(n.words)) for n in names]
        found = [candidates.by_sorting(own) for own in keys]
        for tokens in (self._trigrams, self._words, self._text, self._links, self._values):
            found.append(candidates.by_tokens(tokens.weighted, kinds))
        found += [candidates.by_vectors(unit, kinds) for unit in self._spaces.values()]
        first, second = np.sort(np.concatenate(found).astype(np.int64), axis=1).T
        cells = triples.numbered((first * count + second)[candidates.may_be_one(kinds, first, second)])[0]
        return np.stack(triples.split(cells, count), 1)

    def _of_names(self) -> Features:
        names, pairs = self.names, self.pairs
        uses = collections.Counter(w for n, text in zip(names, self._described, strict=True) for w in {*n.words, *text})
        common, smaller, larger = self._trigrams.overlap(pairs)
        likeness, lengths = _ratio(2 * common, smaller + larger), np.array([len(name.letters) for name in names])[pairs]
        has_names = lengths.min(1) > 0
        differences = np.where(has_names, spelling.DIFFERENCES.index(spelling.OTHER), -1)
        are_close = (common > 0.25 * smaller) | (lengths.max(1) < 8) & (np.ptp(lengths, axis=1) < 2)
        for place in np.flatnonzero(has_names & are_close).tolist():
            first, second = (names[entity] for entity in pairs[place].tolist())
            differences[place] = spelling.DIFFERENCES.index(spelling.difference(first, second, uses))
        sorts = {sort: differences == number for number, sort in enumerate(spelling.DIFFERENCES)}
        is_slip = sorts[spelling.TYPO] | sorts[spelling.NEAR_WORD]
        is_other = sorts[spelling.OTHER] | sorts[spelling.LONGER]
        has_known_word, has_odd_spelling = np.zeros((2, len(pairs)), bool)
        spellings = collections.Counter(own for word in uses for own in spelling.trigrams([word]))
        for place in np.flatnonzero(sorts[spelling.TYPO]).tolist():
            left, right = spelling.unshared(*(names[entity] for entity in pairs[place].tolist()))
            has_known_word[place] = max(uses[word] for word in left + right) > 1
            differing = spelling.trigrams(left) ^ spelling.trigrams(right)
            has_odd_spelling[place] = min((spellings[own] for own in differing), default=3) < 3
        excess = np.zeros(len(pairs))
        for sort, share in _EXPECTED.items():
            excess[sorts[sort]] = np.log1p((sorts[sort] & (likeness > 0.5)).sum() / (share * len(names) + 3))
        namesakes = collections.Counter(name.text for name in names)
        bearers = np.array([namesakes[name.text] for name in names])
        return {f"name_{sort}": is_sort for sort, is_sort in sorts.items()} | {
            "name_likeness": is_other * likeness**2,
            "name_lead": likeness - _rival(pairs, likeness).mean(1) * has_names,
            "slip_in_short_name": is_slip * np.log(12 / lengths.max(1).clip(1, 12)),
            "typo_of_known_word": has_known_word,
            "typo_spelled_oddly": has_odd_spelling,
            "namesakes": sorts[spelling.SAME] * np.log(np.maximum(bearers[pairs[:, 0]] - 1, 1)),
            "usual_difference": excess,
        }

    def _of_text(self) -> Features:
        common, smaller, _ = self._text.overlap(self.pairs)
        contained, is_telling = _ratio(common, smaller), 1 - np.exp(-smaller / 10)
        lead = common - _rival(self.pairs, common).min(1)
        return {
            "text_contained": is_telling * contained**2,
            "text_lead": np.log1p(np.maximum(lead, 0) / 5) * contained,
            "text_differs": is_telling * (1 - contained),
        }

    def _of_facts(self, is_spelled_alike: np.ndarray) -> Features:
        facts, pairs, count = self.facts, self.pairs, len(self.names)
        common, smaller, larger = self._links.overlap(pairs)
        contained, telling = _ratio(common, smaller), np.log1p(np.minimum(common, 150) / 5)
        smaller_end = np.arange(len(pairs)), self._links.weighted.sum(1)[pairs].argmin(1)
        rival, is_within = _rival(pairs, common)[smaller_end], contained > 0.999
        lead = 1 - _ratio(rival, common) * (common > 0) - (common == 0)
        # Two spellings of a category share no item, since each item has one category. That says nothing against them.
        is_open = ~self.is_single[facts.opposite(self._role)]
        sharable = Tokens.of_cells(self._anchor[is_open], facts.key(facts.answer, self._role)[is_open], count)
        open_common, open_smaller, _ = sharable.overlap(pairs)
        is_single = self.is_single[facts.role] & (facts.sizes == 1)
        anchor, role, answer = (
            facts.anchor[is_single],
            facts.role[is_single],
            facts.answer[facts.bounds[:-1][is_single]],
        )
        conflicts = _both(anchor, role, count, pairs) - _both(anchor, facts.key(answer, role), count, pairs)
        roles_common, roles_smaller, _ = Tokens.of_cells(facts.anchor, facts.role, count).overlap(pairs)
        ends = np.sort(facts.triples[:, ::2], axis=1)
        return {
            "facts_agree": is_spelled_alike * contained,
            "facts_half": np.log1p((common - rival).clip(0, 50)) * is_within * _ratio(3 * common, larger),
            "facts_lead": telling * lead * contained,
            "facts_alone": lead > 1e-4,
            "sizes_differ": np.log((larger + 20) / (smaller + 20)) * (smaller > 0),
            "facts_differ": np.log1p(np.maximum(open_smaller - open_common, 0) / 5),
            "facts_conflict": np.log1p(conflicts),
            "roles_differ": (roles_smaller > 0) * (1 - _ratio(roles_common, roles_smaller)),
            "related": triples.contains(ends, pairs),
        }

    def _of_numbers(self) -> Features:
        given, count, pairs = self.graph.attributes, len(self.names), self.pairs
        values = self._values.weighted
        compared, equal = _both(given.entity, given.attribute, count, pairs), shared((values > 0) * 1.0, pairs)
        return {
            "numbers_equal": np.tanh(shared(values, pairs) / 15) * _ratio(equal, compared),
            "numbers_differ": np.log1p(compared - equal),
        }

    def _of_vectors(self, name: str, unit: Inputs) -> Features:
        """Distances count beside those to the next nearest entities, so that they mean the same for any encoder."""
        pairs, cosines = self.pairs, np.zeros(len(self.pairs), np.float32)
        for part in _parts(np.full(len(pairs), unit.values.shape[1])):
            cosines[part] = np.einsum("ij,ij->i", unit.values[pairs[part, 0]], unit.values[pairs[part, 1]])
        has_both, others = unit.present[pairs].all(1), 1 - _rival(pairs, cosines).clip(max=1)
        floor = 0.05 * np.median(others[has_both]) + 1e-4 if has_both.any() else 1
        nearer = has_both * np.log((others.mean(1) + floor) / (1 - cosines.clip(max=1) + floor))
        if name == "image":  # Things of a sort look alike, so only the very same picture says much.
            return {"image_same": (nearer - 1.5).clip(0, 1.5), "image_differs": has_both * (1.5 - nearer).clip(0, 2)}
        return {"text_nearest": nearer.clip(0, 3), "text_farther": (-nearer).clip(0, 1)}


def _both(entity: np.ndarray, token: np.ndarray, count: int, pairs: np.ndarray) -> np.ndarray:
    """How many tokens each pair shares."""
    return shared((Tokens.of_cells(entity, token, count).weighted > 0) * 1.0, pairs)


def _unit(inputs: Inputs) -> Inputs:
    """Centred, since some encoders give all things much the same direction."""
    values = inputs.values.astype(np.float32)
    values -= values.mean(0, where=inputs.present[:, None])
    values *= (inputs.present / np.maximum(np.linalg.norm(values, axis=1), 1e-12))[:, None]
    return Inputs(values, inputs.present)
