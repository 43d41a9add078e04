"""Finding the triples in a table: its header, its column order, its false rows and its numbered labels."""
