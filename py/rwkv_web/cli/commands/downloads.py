"""List or delete the models that have been downloaded.

They are in the system's cache folder, or in the folder that RWKV_WEB_CACHE names. What the chat
page has downloaded is in the browser, and its Models view lists that.

examples:
  rwkv-web downloads
  rwkv-web downloads --delete g1-0.4b-q8
"""

import argparse

from rwkv_web.cli.console.text import format_bytes, printable
from rwkv_web.errors import FileError
from rwkv_web.sources import cache_folder
from rwkv_web.sources.downloads import delete_downloads, list_downloads


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--delete", metavar="NAME|URL", help="delete one, as it is listed")
    group.add_argument("--clear", action="store_true", help="delete them all")


async def run(arguments: argparse.Namespace) -> None:
    deleting = arguments.clear or arguments.delete is not None
    files = await (delete_downloads(arguments.delete) if deleting else list_downloads())
    if arguments.delete is not None and not files:
        raise FileError(f"{arguments.delete!r:.200} is not among the downloads.")
    for file in files:
        note = "" if file.complete else " (unfinished)"
        print(f"{format_bytes(file.bytes):>10}  {printable(file.source)}{note}")
    total = format_bytes(sum(file.bytes for file in files))
    print(f"{total:>10}  {'deleted from' if deleting else 'in'} {cache_folder()}")
