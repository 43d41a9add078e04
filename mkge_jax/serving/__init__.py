"""Using a trained model: saving and loading, answering, new entities and export."""
