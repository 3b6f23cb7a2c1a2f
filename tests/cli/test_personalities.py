"""docs/personalities.md, followed from its first file to its last reply."""

import re
import sys
from pathlib import Path

import pytest

from rwkv_web.cli import main
from tests.cli.test_serve_api import COMMAND
from tests.support.commands import running_server
from tests.support.samples import ROOT, block_in

PAGE = "docs/personalities.md"
NAMED_FILE = re.compile(r"`(\w+\.jsonl)`:\n\n```json\n(.*?)```", re.DOTALL)


@pytest.mark.full
def test_two_files_become_two_personalities(packaged_site, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in NAMED_FILE.findall((ROOT / PAGE).read_text("utf-8")):
        Path(name).write_text(text)
    for line in block_in(PAGE, "sh", "rwkv-web tune").splitlines():
        assert main([*line.split()[1:], "--backend", "cpu"]) == 0
    capsys.readouterr()

    options = block_in(PAGE, "sh", "serve").removeprefix("rwkv-web serve --api").split()
    with running_server(sys.executable, "-c", COMMAND, packaged_site, *options) as url:
        exec(block_in(PAGE, "python", "OpenAI").replace("http://127.0.0.1:7958/", url), {})
    assert capsys.readouterr().out == block_in(PAGE, "text", "pirate:")
