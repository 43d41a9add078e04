"""Wide tables, which have a row for each item and a column for each thing that is known of it."""
