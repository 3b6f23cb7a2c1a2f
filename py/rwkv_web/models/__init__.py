"""The maths of each RWKV version, as a list of stages. No buffers and no browser."""
