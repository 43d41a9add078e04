"""Why a cell got its value, as counts that a person can check in the table."""

from collections.abc import Sequence

import numpy as np

from mkge_jax.filling.evidence import Evidence
from mkge_jax.filling.kernel import dense

_SIMILAR_ROWS = 10


def of(evidence: Evidence, titles: Sequence[str], rows: np.ndarray, values: Sequence[int]) -> list[str]:
    """One for each row and its value. Each starts with our own words, so no spreadsheet takes it for a formula."""
    problem, reasons = evidence.problem, list[str]()
    for batch in problem.batches(rows):
        chosen, each = np.array(values[len(reasons) : len(reasons) + len(batch)]), np.arange(len(batch))
        suits = {}
        for sentence, (left, right) in evidence.values.affinities.items():
            likeness = dense(left[batch] @ right.T)
            suits[sentence] = (likeness[each, chosen] >= likeness.max(1)) & (likeness[each, chosen] > 0)
        similar = problem.neighbours(batch)[0][:, :_SIMILAR_ROWS]
        have_it = dense(evidence.targets[similar, chosen[:, None]]) > 0
        for place, (row, value) in enumerate(zip(batch, chosen, strict=True)):
            usual = evidence.totals[value] / len(problem.given)
            sentences = _counts(evidence, row, value, usual) + [own for own in suits if suits[own][place]]
            if len(having := similar[place][have_it[place]]):
                verb = "has it:" if len(having) == 1 else "have it, such as"
                sentences.append(
                    f"Of the {similar.shape[1]} most similar rows, {len(having)} {verb} {titles[having[0]]}."
                )
            reasons.append(" ".join([*sentences, f"Of all rows with a value, {usual:.0%} have it."]))
    return reasons


def _counts(evidence: Evidence, row: int, value: int, usual: float) -> list[str]:
    """The two cells or words of a row that most often come with this value."""
    counted = []
    for asked, together, totals in evidence.counted:
        for item in asked.items.indices[asked.items.indptr[row] : asked.items.indptr[row + 1]]:
            if (share := (count := together[item, value]) / (totals[item] + 2)) > usual + (1 - usual) / 5:
                rows = f"Of the rows with {asked.name} “{asked.labels[item]}”, {count:,.0f} of {totals[item]:,.0f}"
                counted.append((share, f"{rows} {'has' if count == 1 else 'have'} it."))
    return [sentence for _, sentence in sorted(counted, reverse=True)[:2]]
