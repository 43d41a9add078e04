"""The first stage: interactions, fusion and `score_fn`."""
