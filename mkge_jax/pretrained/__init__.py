"""Frozen encoders of text and pictures, and the store of their features."""
