"""Giving a table back with more in it, and with all else as it was."""
