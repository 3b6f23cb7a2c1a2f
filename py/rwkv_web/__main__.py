"""Runs the command line, as `python -m rwkv_web`."""

from rwkv_web.cli import main

raise SystemExit(main())
