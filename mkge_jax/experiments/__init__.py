"""Many runs at once: the paper's tables, and searching for settings."""
