"""Benchmarks of `rwkv-web serve --api`."""
