"""Reasons for a triple: facts that a reader can check, each with how often such evidence was right."""
