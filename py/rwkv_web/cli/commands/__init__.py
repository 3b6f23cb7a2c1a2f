"""The subcommands of `rwkv-web`, one module each."""
