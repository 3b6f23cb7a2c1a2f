"""`rwkv-web serve --api`: OpenAI's routes on a local port."""
