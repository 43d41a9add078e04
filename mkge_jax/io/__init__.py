"""Reading graphs, descriptions, pictures and features from files and from memory."""
