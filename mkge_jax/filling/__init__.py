"""Filling the blanks of a wide table. Each column is predicted from the rest of its row."""
