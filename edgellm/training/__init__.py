"""Trains an encoder that turns a sentence into an answer. docs/encoders.md has the recipe."""
