"""From files to a `Graph`. Nothing here imports JAX."""
