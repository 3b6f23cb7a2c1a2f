"""The code samples of the manual, and small real files under the names that they use.

The `python` blocks of a page run in order and share their variables. Each `js` block is a module
of its own. Both may leave out importing the package, and find an `engine` with the starter model.

A sample that prints is followed by a `text` block with its output, in which `...` matches anything.
A block that cannot run has `<!-- not run: the reason -->` on the line before it.
"""

import doctest
import re
import textwrap
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from rwkv_web.loaded.loading import STARTER
from tests.support.adapters import keyed, random_pairs, random_state
from tests.support.weights import save_pth, save_safetensors

ROOT = Path(__file__).parents[2]
LANGUAGES = {"python": "python", "py": "python", "js": "js", "javascript": "js"}
FENCE = re.compile(
    r"^(?P<marker> *<!-- not run: \S.*-->\n)?"
    r" *(?P<fence>`{3,})(?P<language>\w*).*\n(?P<code>(?s:.*?))^ *(?P=fence)$",
    re.MULTILINE,
)
OUTPUT = re.compile(r"\s*```text\n(?P<output>.*?)```", re.DOTALL)


@dataclass(frozen=True)
class Sample:
    """A block of code in the manual, and the output that the manual shows for it."""

    page: str
    line: int  # of the first line of code
    language: str
    code: str
    output: str = ""

    def check_output(self, printed):
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        matches = doctest.OutputChecker().check_output(self.output.strip(), printed.strip(), flags)
        assert matches, f"{self.page}:{self.line} prints\n{printed}\nbut shows\n{self.output}"


def samples_in(page, text):
    """The samples in a page's text that can run."""
    samples = []
    for block in FENCE.finditer(text):
        language = LANGUAGES.get(block["language"].lower())
        if language is None or block["marker"]:
            continue
        line = text.count("\n", 0, block.start("code")) + 1
        shown = OUTPUT.match(text, block.end())
        output = shown["output"] if shown else ""
        samples.append(Sample(page, line, language, textwrap.dedent(block["code"]), output))
    return samples


def manual(language):
    """{page: its samples in this language}, for the pages that have some."""
    pages = {}
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        name = path.relative_to(ROOT).as_posix()
        samples = samples_in(name, path.read_text("utf-8"))
        in_language = [sample for sample in samples if sample.language == language]
        if in_language:
            pages[name] = in_language
    return pages


@cache
def starter_weights():
    from safetensors.torch import load_file

    return {name: tensor.float().numpy() for name, tensor in load_file(STARTER).items()}


def _save(tensors, path):
    (save_safetensors if path.suffix == ".safetensors" else save_pth)(tensors, path)


def _model(path):
    _save(starter_weights(), path)


def _adapter(path):
    _save(keyed(random_pairs(starter_weights())), path)


def _state(path):
    _save(random_state(layers=3, heads=2, size=64), path)


def _examples(path):
    path.write_text('{"query": "Hello!", "response": "Ahoy!"}\n')


# The first match makes the file. A name that matches nothing is one that the sample writes.
INPUTS = {
    "missing.*": None,
    "*lora*.pth": _adapter,
    "*state*.pth": _state,
    "tuned.state": _state,
    "pirate.state": _state,
    "*.jsonl": _examples,
    "*.pth": _model,
    "*model.safetensors": _model,
}


def supply_files(code, folder):
    """Makes each file that the code names in quotes, unless an earlier sample has."""
    for name in re.findall(r"""["'](?:\./)?(\w[\w./-]*)["']""", code):
        make = next((make for pattern, make in INPUTS.items() if fnmatch(name, pattern)), None)
        if make and not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            make(folder / name)


def block_in(page, language, containing):
    """The first code block of a page in this language that holds this text."""
    blocks = FENCE.finditer((ROOT / page).read_text("utf-8"))
    return next(b["code"] for b in blocks if b["language"] == language and containing in b["code"])
