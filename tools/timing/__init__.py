"""Benchmarks and checks of the cycle model. Each module says how to run it."""
