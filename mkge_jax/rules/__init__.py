"""Rules mined from triples and mentions."""
