"""Finding the best candidates among all entities, and counting ranks."""
