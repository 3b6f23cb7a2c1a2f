"""Benchmarks of the webgpu back end."""
