"""Benchmarks of the cpu back end."""
