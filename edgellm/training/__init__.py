"""Trains an encoder that turns a sentence into an answer. docs/own-commands.md has the recipe."""
