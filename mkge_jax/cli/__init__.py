"""The command line. Nothing that `--help` needs imports JAX."""
