"""File formats. Each gives a table of text, or RDF statements, and knows nothing of what the columns mean."""
