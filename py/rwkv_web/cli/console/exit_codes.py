"""The exit codes of `rwkv-web`, other than 0."""

FAILED = 1  # a file, a port or the device failed
MISUSED = 2  # a wrong or missing option, as argparse reports it too
INTERRUPTED = 130  # Ctrl-C, as a shell reports it
