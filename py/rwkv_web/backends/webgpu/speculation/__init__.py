"""Speculative decoding: the GPU drafts the next tokens, and Python's sampler verifies them."""
