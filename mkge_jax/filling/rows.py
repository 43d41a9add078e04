"""All that is known of the rows of some wide tables, and from it the guesses for any column."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from mkge_jax.filling import categories, inputs, numbers
from mkge_jax.filling.evidence import Values
from mkge_jax.filling.guesses import Guesses
from mkge_jax.filling.inputs import Input, Matrix
from mkge_jax.filling.problem import Problem
from mkge_jax.graph import words
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Index
from mkge_jax.io.wide.entities import Labeller
from mkge_jax.io.wide.sheets import Column, Sheet

MIN_GIVEN = 10
CAPTIONS = "captions"
_FEATURE_NAMES = {"text": "its text", "image": "its picture"}


class Rows:
    """
    Args:
        graph: the same tables as a graph.
        features: for its entities, those of `text` and `image`, and `captions`: their names in the space of `image`.
    """

    def __init__(self, sheets: Sequence[Sheet], graph: Graph, features: Mapping[str, Inputs]):
        self._sheets, self._graph, self._features = {sheet.name: sheet for sheet in sheets}, graph, features
        self._labeller, self._index, self._texts = Labeller(sheets), Index(graph.entities), graph.texts
        self._entities = {
            sheet.name: np.array([self._index[self._labeller.row(sheet.name, label)] for label in sheet.ids])
            for sheet in sheets
        }
        self._targets = functools.cache(self._indicator)
        self._own = {sheet.name: self._own_inputs(sheet) for sheet in sheets}

    def guess(self, sheet: Sheet, column: Column, blank: np.ndarray, seed: int) -> Guesses | None:
        """For the rows `blank`. None if the column has too few values or only one, or nothing to go by."""
        titles = [
            self._graph.names[entity] or f"row {label}"
            for entity, label in zip(self._entities[sheet.name], sheet.ids, strict=True)
        ]
        if column.quantities:
            given = ~np.isnan(column.quantities.numbers)
            scores = inputs.NormalScores(column.quantities.numbers)
            targets = scores.of(column.quantities.numbers)[:, None]
        else:
            targets = self._targets(column)[0]
            given = targets.sum(1) > 0
        usable = [own for own in self._inputs(sheet, column) if own.present[blank].any() and own.present[given].any()]
        is_constant = not abs(targets[np.flatnonzero(given)]).sum() or len(set(column.cells) - {""}) == 1
        if given.sum() < MIN_GIVEN or is_constant or not usable:
            return None
        problem = Problem(usable, targets, np.flatnonzero(given), blank, seed)
        if column.quantities:
            return numbers.guess(problem, column.quantities.numbers, scores, titles)
        return categories.guess(problem, targets, self._values(sheet, column), not column.lists, titles, seed)

    def _indicator(self, column: Column) -> tuple[sparse.csr_array, list[str]]:
        return inputs.indicator(column.items(), self._sheets[column.target].ids if column.target else None)

    def _own_inputs(self, sheet: Sheet) -> list[Input]:
        entities, found = self._entities[sheet.name], []
        for column in sheet.columns:
            if column.is_relation:
                found.append(inputs.of_matrix(column.name, column.name, *self._targets(column)))
            elif column.quantities:
                found.append(inputs.of_numbers(column.name, column.quantities.numbers))
        found.append(inputs.of_matrix("the word", "", *inputs.indicator(self._words(entities))))
        for modality, name in _FEATURE_NAMES.items():
            if modality in self._features and self._features[modality].present[entities].any():
                found.append(inputs.of_features(name, *self._features[modality].select(entities)))
        return found

    def _words(self, entities: np.ndarray) -> list[list[str]]:
        return [words.content_words(self._texts[entity]) for entity in entities]

    def _inputs(self, sheet: Sheet, column: Column) -> list[Input]:
        """A row's own, and the cells of the rows that it links to or that link to it."""
        found = [own for own in self._own[sheet.name] if own.column != column.name]
        for source in self._sheets.values():
            for link in source.columns:
                if not link.target or link is column:
                    continue
                links = self._targets(link)[0]
                if link.target == source.name:  # A row that links to itself must not see its own cell.
                    links = sparse.csr_array(sparse.triu(links, 1) + sparse.tril(links, -1))
                for near, far, matrix, owner in (
                    (source.name, link.target, links, f"its {link.name}'s"),
                    (link.target, source.name, links.T.tocsr(), f"a linking {source.name}'s"),
                ):
                    if near == sheet.name:
                        cells = [
                            own
                            for own in self._own[far]
                            if own.column and (own.column, far) != (link.name, source.name)
                        ]
                        found += [own.through(matrix, f"{owner} {own.name}", link.name) for own in cells]
        return found

    def _values(self, sheet: Sheet, column: Column) -> Values:
        links, labels = self._targets(column)
        rows = self._entities[sheet.name]
        ends = np.array([self._index[self._labeller.value(column, label)] for label in labels])
        names, vocabulary = inputs.indicator([words.content_words(self._graph.names[end]) for end in ends])
        named = sparse.csr_array(names * (1 / np.maximum(names.sum(1), 1))[:, None])
        affinities: dict[str, tuple[Matrix, Matrix]] = {
            "The row's text mentions it.": (inputs.indicator(self._words(rows), vocabulary)[0], named)
        }
        for reason, of_rows, of_ends in (
            ("Of all values, it is nearest to the row's text.", "text", "text"),
            ("Of all values, it suits the row's picture best.", "image", CAPTIONS),
        ):
            if of_rows in self._features and of_ends in self._features:
                pair = self._features[of_rows].values[rows], self._features[of_ends].values[ends]
                affinities[reason] = inputs.unit(pair[0]), inputs.unit(pair[1])
        if column.target:
            affinities |= self._link_affinities(sheet, column)
        are_own_rows = column.target == sheet.name and not links.diagonal().any()
        return Values(labels, affinities, bool(column.target), are_own_rows)

    def _link_affinities(self, sheet: Sheet, column: Column) -> dict[str, tuple[Matrix, Matrix]]:
        """A row may link to one that links back to it, or that agrees with it in a column of the same name."""
        affinities, other = {}, self._sheets[column.target]
        identity = sparse.eye_array(len(sheet.ids), dtype=np.float32, format="csr")
        own_columns = {own.name: own for own in sheet.columns if own.is_relation and own is not column}
        for theirs in other.columns:
            if theirs.target == sheet.name:
                back = self._targets(theirs)[0]
                if other is sheet:  # A hidden link of a row to itself would show here.
                    back = sparse.csr_array(sparse.triu(back, 1) + sparse.tril(back, -1))
                affinities[f"Its own {theirs.name} is this row."] = identity, back
            if theirs.is_relation and theirs.name in own_columns:
                mine, labels = self._targets(own_columns[theirs.name])
                affinities[f"It has the same {theirs.name}."] = mine, inputs.indicator(theirs.items(), labels)[0]
        return affinities
