"""The site that `build` writes and `serve` serves."""
