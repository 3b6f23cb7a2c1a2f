"""What noise writes under Zod's schema of a type, Zod reads as that type."""

import json
import subprocess
from pathlib import Path

from tests.support.schemas import written

SCRIPT = Path(__file__).parents[1] / "support" / "zod.mjs"


def zod(*arguments, given=None):
    command = ["node", SCRIPT, *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(given).encode()))


def test_every_seed_validates():
    texts = {
        name: [*written(current, 50), *written(draft_7, 10, compact=True)]
        for name, (current, draft_7) in zod().items()
    }
    assert zod("check", given=texts) == []
    assert [name for name in texts if len(set(texts[name])) < 10] == []
