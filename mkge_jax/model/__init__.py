"""What a model is: views of entities, an interaction, and the score that joins them."""
