"""A JSON API and a page over the `Predictor`. It needs the `serve` extra."""
