"""Finding what is wrong in a graph: doubtful facts and numbers, and entities that are there twice."""
