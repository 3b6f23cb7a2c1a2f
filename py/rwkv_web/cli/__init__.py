"""The `rwkv-web` command. It runs on the host only."""
