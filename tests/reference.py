"""The equations in plain float64 NumPy, one triple at a time. It shares no code with the package."""

import numpy as np


def ball(x):
    return x / max(1.0, np.linalg.norm(x))


def as_complex(x):
    return x[: len(x) // 2] + 1j * x[len(x) // 2 :]


def energy(interaction, norm, h, r, t):
    """e(h, r, t): lower is more plausible."""
    if interaction == "distmult":
        return -np.sum(h * r["vector"] * t)
    if interaction == "complex":
        return -np.sum(as_complex(h) * as_complex(r["vector"]) * as_complex(t).conj()).real
    if interaction == "rotate":
        return np.linalg.norm(as_complex(h) * np.exp(1j * r["phase"]) - as_complex(t), norm)
    if interaction == "transh":
        w = r["normal"] / np.linalg.norm(r["normal"])
        h, t = h - (w @ h) * w, t - (w @ t) * w
    if interaction == "transr":
        h, t = ball(h @ r["matrix"]), ball(t @ r["matrix"])
    return np.linalg.norm(h + r["vector"] - t, norm)


def seven_terms(mu, eta):
    s, d, i = "structure", "text", "image"
    return [(s, s, 1), (s, d, mu), (d, s, mu), (d, d, mu), (s, i, eta), (i, s, eta), (i, i, eta)]


def row(table, number):
    return {name: np.float64(array[number]) for name, array in table.items()}


def score(params, triple, mu=1, eta=1, side="tail"):
    h, r, t = triple
    scorer, views = params.scorer, params.views
    if scorer.reciprocal and side == "head":
        h, r, t = t, r + params.relation_count, h
    terms = [("fused", "fused", 1)] if "fused" in views else [x for x in seven_terms(mu, eta) if {*x[:2]} <= {*views}]
    return -sum(
        w
        * energy(
            scorer.interaction.name,
            scorer.norm,
            np.float64(views[a][h]),
            row(params.relations, r),
            np.float64(views[b][t]),
        )
        for a, b, w in terms
    )


def text_cnn(words, layer, windows, tokens):
    """Equations 1 to 4."""
    x = [words[token] for token in tokens if token]
    pooled = []
    for number, size in enumerate(windows):
        padded = x + [np.zeros(words.shape[1])] * (size - len(x))
        kernel = layer[f"kernel{number}"].reshape(size * words.shape[1], -1)
        maps = [
            np.tanh(np.concatenate(padded[i : i + size]) @ kernel + layer[f"bias{number}"])
            for i in range(len(padded) - size + 1)
        ]
        pooled.append(np.max(maps, axis=0))
    return np.concatenate(pooled)


def rank(scores, answer, skipped=()):
    """The mean of the best and the worst place that the answer could take."""
    rivals = [score for candidate, score in enumerate(scores) if candidate != answer and candidate not in skipped]
    return 1 + sum(s > scores[answer] for s in rivals) + sum(s == scores[answer] for s in rivals) / 2


def ranks(score_of, triples, known, column, candidates):
    """Raw and filtered ranks of one column, by brute force."""
    known, result = {tuple(fact) for fact in known.tolist()}, []
    for triple in triples.tolist():
        options = [(*triple[:column], c, *triple[column + 1 :]) for c in range(candidates)]
        scores = [score_of(option) for option in options]
        result.append(
            (rank(scores, triple[column]), rank(scores, triple[column], {o[column] for o in options if o in known}))
        )
    return np.array(result).T
