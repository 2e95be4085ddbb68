"""Benchmarks of speculation. docs/speculation.md has their figures."""
