"""The bundled WordNet graph, and the TFDS builder of WN9-IMG."""
