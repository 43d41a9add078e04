"""The second stage: it reorders the best candidates, and gives confidence and reasons."""
