"""Finds, reads and replaces files."""
