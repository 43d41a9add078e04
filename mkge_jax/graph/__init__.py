"""A knowledge graph in memory: labels, triples and splits. Nothing here reads a file or imports JAX."""
