"""Fitting a model: sampling, losses, the compiled step, and the loop around it."""
