"""Benchmarks of work on a model: tuning, quantising and converting."""
