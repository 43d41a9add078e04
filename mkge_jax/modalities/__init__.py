"""The kinds of information that give an entity a vector."""
