"""Benchmarks of what a visitor waits for."""
