"""What noise writes under Zod's schema of a type, Zod reads as that type."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.schemas import written

SCRIPT = Path(__file__).parents[1] / "support" / "zod.mjs"


def zod(*arguments, given=None):
    command = ["node", SCRIPT, *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(given).encode()))


@pytest.mark.parametrize("seeds", [20, pytest.param(60, marks=pytest.mark.full)])
def test_every_seed_validates(seeds):
    older = seeds // 6  # of them use the schema of draft 7
    texts = {
        name: [*written(current, seeds - older), *written(draft_7, older, compact=True)]
        for name, (current, draft_7) in zod().items()
    }
    assert zod("check", given=texts) == []
    assert [name for name in texts if len(set(texts[name])) < seeds // 6] == []
