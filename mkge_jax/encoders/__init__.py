"""From descriptions and pictures to vectors."""
