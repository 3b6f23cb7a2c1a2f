"""The formats that the converter writes, and the options that go with each."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from rwkv_web.errors import Option, OptionError


@dataclass(frozen=True)
class TargetFormat:
    """A format's usual file ending, and the element types that it can be written in."""

    ending: str  # empty for a folder
    dtypes: tuple[str, ...]


FLOAT_TYPES = ("f32", "f16", "bf16")
DTYPES = (*FLOAT_TYPES, "q8_0", "q4_0")

FORMATS = {
    "st": TargetFormat(".st", ("f16",)),
    "st-0.6.8": TargetFormat(".st", ("f16",)),
    "pth": TargetFormat(".pth", FLOAT_TYPES),
    "safetensors": TargetFormat(".safetensors", FLOAT_TYPES),
    "fla": TargetFormat("", FLOAT_TYPES),
    "peft": TargetFormat("", FLOAT_TYPES),
    "rwkv7c": TargetFormat(".bin", ("f32",)),
    "gguf": TargetFormat(".gguf", DTYPES),
    "saved": TargetFormat(".safetensors", ()),  # `quant` chooses its types
}

_FORMAT_BY_ENDING = {
    ".st": "st",
    ".state": "st",
    ".pth": "pth",
    ".pt": "pth",
    ".safetensors": "safetensors",
    ".gguf": "gguf",
}


@dataclass(frozen=True)
class ConvertOptions:
    """The options of `convert` that decide what is written."""

    to: str | None = None
    dtype: str | None = None
    quant: object = None
    lora: object = None
    lora_alpha: object = None
    state: object = None
    tokenizer: object = None
    layout: str | None = None
    pad_head: bool = False
    write_tokenizer: bool = False
    hf: bool = False

    @property
    def default_name(self) -> str:
        """The output's name where the caller gives none. The format must be settled."""
        assert self.to
        return "converted" + FORMATS[self.to].ending

    def normalised(self) -> "ConvertOptions":
        """A copy with each value checked by itself, and with names in lower case."""
        for name in ("pad_head", "write_tokenizer", "hf"):
            check_flag(name, getattr(self, name))
        unquantised = isinstance(self.quant, str) and self.quant == "none"
        return replace(
            self,
            to=_check_choice("to", self.to, tuple(FORMATS)),
            dtype=_check_choice("dtype", self.dtype, DTYPES),
            quant=None if unquantised else self.quant,
        )

    def for_rwkv(self, output_name: str | None) -> "ConvertOptions":
        """A copy with the format settled, by the output's name if need be, and checked against."""
        to = self.to or self._implied_format(output_name)
        self._check_types(to)
        self._check_tokenizer(to)
        if self.hf:
            raise OptionError(
                Option("hf"),
                " is for legacy LLaMA files. For RWKV, the format fla is a Hugging Face folder.",
            )
        if self.pad_head and to == "saved":
            raise OptionError(
                "A saved model has no use for a padded head. Leave ", Option("pad_head"), " out."
            )
        return replace(self, to=to)

    def refuse(self, names: tuple[str, ...], subject: str) -> None:
        """Raise an error if one of these options is set, since it does not apply to `subject`."""
        for name in names:
            if getattr(self, name) not in (None, False, [], ()):
                raise OptionError(
                    "The option ",
                    Option(name),
                    f" does not apply to {subject}. Leave it out.",
                    reason="unsupported",
                    option=name,
                )

    def _implied_format(self, output_name: str | None) -> str:
        if output_name is None:
            return "st" if self.quant is None else "saved"
        ending = PurePath(output_name).suffix.lower()
        if ending == ".safetensors" and self.quant is not None:
            return "saved"
        if ending in _FORMAT_BY_ENDING:
            return _FORMAT_BY_ENDING[ending]
        raise OptionError(
            f"The name {output_name} does not say which format to write. End it in .st, .pth, "
            ".safetensors or .gguf, or choose one with ",
            Option("to"),
            f": {', '.join(FORMATS)}.",
        )

    def _check_types(self, to: str) -> None:
        if self.dtype and to == "saved":
            raise OptionError(
                "The format saved is written as what ",
                Option("quant"),
                f" says, not as {self.dtype}.",
            )
        if self.dtype and self.dtype not in FORMATS[to].dtypes:
            choices = " or ".join(FORMATS[to].dtypes)
            raise OptionError(f"The format {to} is written as {choices}, not as {self.dtype}.")
        if self.quant is not None and to != "saved":
            raise OptionError(
                Option("quant"),
                f" is for the format saved, not {to}. For a quantised GGUF, give q8_0 or q4_0 as ",
                Option("dtype"),
                ".",
            )

    def _check_tokenizer(self, to: str) -> None:
        if self.write_tokenizer and to != "rwkv7c":
            raise OptionError(f"A tokenizer file is written for the format rwkv7c, not {to}.")
        if self.tokenizer is not None and not self.writes_vocabulary(to):
            raise OptionError(
                "A tokenizer is written into gguf and saved files, and on request beside an "
                f"rwkv7c one. Leave it out for this {to} file."
            )

    def writes_vocabulary(self, to: str) -> bool:
        """Whether the output in this format holds the model's vocabulary."""
        return to in ("gguf", "saved") or self.write_tokenizer


def check_flag(name: str, flag: object) -> None:
    """Raise an error unless the option's value is a bool."""
    if not isinstance(flag, bool):
        raise OptionError(Option(name), f" is true or false, not {flag!r:.40}.")


def _check_choice(name: str, given: object, choices: tuple[str, ...]) -> str | None:
    """The option's value in lower case, if it is one of the choices."""
    if given is None:
        return None
    choice = str(given).strip().lower()
    if choice not in choices:
        raise OptionError(Option(name), f" is one of {', '.join(choices)}; not {given!r:.40}.")
    return choice
