"""What the benchmarks share: models, a browser, and statistics."""
