"""How commands talk to a terminal: text, progress, signals and exit codes."""
