"""The flags of `serve` that name models. Those for a model's files follow its `--model`."""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rwkv_web.cli.options.model import SetAlpha, tokenizer_name_or_path
from rwkv_web.cli.options.values import path
from rwkv_web.cli.static_site.contents import is_file_of, model_source
from rwkv_web.errors import OptionError


@dataclass
class ModelFlags:
    """One `--model`, with the flags that follow it. The first also has those before it."""

    source: str | Path | None = None  # None is the starter
    name: str | None = None  # if one is given
    # Entries of the option `lora`. One with a "name" is a model of its own, and is not merged.
    lora: list[dict[str, Any]] = field(default_factory=list)
    lora_alpha: float | None = None
    tokenizer: str | Path | None = None
    states: list[tuple[str, Path]] = field(default_factory=list)  # by name
    layout: str | None = None  # of the model's file and of its state's

    @property
    def merged_lora(self) -> list[dict[str, Any]]:
        return [entry for entry in self.lora if "name" not in entry]

    @property
    def named_lora(self) -> list[tuple[str, dict[str, Any]]]:
        """Each name, with the arguments of `load_lora`."""
        entries = [dict(entry) for entry in self.lora if "name" in entry]
        return [(entry.pop("name"), entry) for entry in entries]

    def joined_with(self, other: "ModelFlags") -> "ModelFlags":
        """This model, with the flags that followed another of its files too."""
        return ModelFlags(
            self.source,
            self.name,
            self.lora + other.lora,
            self.lora_alpha if other.lora_alpha is None else other.lora_alpha,
            other.tokenizer or self.tokenizer,
            self.states + other.states,
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags, in place of the page's flags of the same names."""
    group = parser.add_argument_group(
        "models", "With --api, each of these may be repeated, and belongs to the --model before it."
    )
    group.add_argument(
        "--model",
        action=_AddModel,
        type=_named(model_source),
        metavar="[NAME=]FILE|NAME|URL",
        help="a checkpoint, its folder, a catalogue name or a URL. The page opens with the first "
        "(default: the starter model, a tiny demonstration)",
    )
    group.add_argument(
        "--lora",
        action=_AddLora,
        type=_named(path),
        metavar="[NAME=]FILE",
        help="a LoRA adapter or a peft folder. With a name, and --api, it is a model of its own "
        "beside its base. Without, it changes the base; several apply in order",
    )
    group.add_argument(
        "--lora-alpha",
        action=_SetAlpha,
        type=float,
        metavar="A",
        help=SetAlpha.HELP,
    )
    group.add_argument(
        "--state",
        action=_AddState,
        type=_named(path),
        metavar="[NAME=]FILE",
        help="a tuned state for the page to open with. With --api it is also a model, named after "
        "its file by default. A --lora of the same name goes with it",
    )
    group.add_argument(
        "--tokenizer",
        action=_SetTokenizer,
        type=tokenizer_name_or_path,
        metavar="NAME|FILE",
        help="world, bytes or a vocabulary file (default: chosen from the model)",
    )
    parser.set_defaults(models=None)


async def read_models(arguments: argparse.Namespace) -> list[ModelFlags]:
    """The models, in order. A `--model` that is a further file of the last one joins it."""
    first, *later = arguments.models or [ModelFlags()]
    models = [first]
    for flags in later:
        if flags.name is None and await is_file_of(models[-1].source, flags.source):
            models[-1] = models[-1].joined_with(flags)
        else:
            models.append(flags)
    if arguments.layout is not None:
        # Asked for by one file, it would turn the matrices of another the wrong way round.
        if len(models) > 1 or len(models[0].states) > 1:
            raise OptionError(
                "--layout is for one model with one state at most. To serve more, give it to "
                "`rwkv-web convert` for the file that needs it, and serve the output."
            )
        models[0].layout = arguments.layout
    return models


def set_page_model(arguments: argparse.Namespace, flags: ModelFlags, state: Path | None) -> None:
    """Give the page's own options, as `build` has them, the values of this model."""
    arguments.model = flags.source
    arguments.lora = flags.merged_lora or None
    arguments.lora_alpha = flags.lora_alpha
    arguments.tokenizer = flags.tokenizer
    arguments.state = state


def refuse_several(models: list[ModelFlags]) -> None:
    """Refuse what the page alone cannot offer."""
    if len(models) > 1:
        raise OptionError(
            "--model is given twice, and the page opens with one. Several need --api. "
            "If they are files of the same model, name its folder."
        )
    if len(models[0].states) > 1:
        raise OptionError("The page opens with one --state. Several need --api.")
    if models[0].named_lora:
        raise OptionError("A --lora with a name needs --api.")


def _named(read: Callable[[str], Any]) -> Callable[[str], tuple[str | None, Any]]:
    """The type of `[NAME=]VALUE`. A file whose own name holds "=" is not split."""

    def name_and_value(text: str) -> tuple[str | None, Any]:
        match = re.fullmatch(r"([\w.:-]+)=(.+)", text)
        if match and not os.path.lexists(text):
            return match[1], read(match[2])
        return None, read(text)

    return name_and_value


def _last_model(namespace: argparse.Namespace) -> ModelFlags:
    if namespace.models is None:
        namespace.models = [ModelFlags()]
    last: ModelFlags = namespace.models[-1]
    return last


class _AddModel(argparse.Action):
    """The action of `--model`. The flags that follow belong to this model."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if _last_model(namespace).source is not None:
            namespace.models.append(ModelFlags())
        flags = _last_model(namespace)
        flags.name, flags.source = values


class _AddLora(argparse.Action):
    """The action of `--lora`, which adds an adapter to the last model."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        name, source = values
        entry = {"source": source} if name is None else {"source": source, "name": name}
        _last_model(namespace).lora.append(entry)


class _SetAlpha(SetAlpha):
    """The action of `--lora-alpha`, applied to the last model."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        super().__call__(parser, _last_model(namespace), values, option_string)


class _AddState(argparse.Action):
    """The action of `--state`, which adds a tuned state to the last model."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        name, file = values
        _last_model(namespace).states.append((name or file.stem, file))


class _SetTokenizer(argparse.Action):
    """The action of `--tokenizer`, applied to the last model."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        _last_model(namespace).tokenizer = values
