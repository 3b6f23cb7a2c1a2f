"""The exit codes of `rwkv-web`, other than 0."""

from rwkv_web.errors import OptionError, RwkvError

FAILED = 1  # a file, a port or the device failed
MISUSED = 2  # a wrong or missing option, as argparse reports it too
INTERRUPTED = 130  # Ctrl-C, as a shell reports it


def exit_code_for(error: RwkvError) -> int:
    return MISUSED if isinstance(error, OptionError) else FAILED
