"""What the converter can write, and which options go with each format."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from rwkv_web.errors import OptionError

DEFAULT_STEM = "converted"

_FLOATS = ("f32", "f16", "bf16")


@dataclass(frozen=True)
class TargetFormat:
    ending: str  # empty for a folder
    dtypes: tuple[str, ...]


FORMATS = {
    "st": TargetFormat(".st", ("f16",)),
    "st-0.6.8": TargetFormat(".st", ("f16",)),
    "pth": TargetFormat(".pth", _FLOATS),
    "safetensors": TargetFormat(".safetensors", _FLOATS),
    "fla": TargetFormat("", _FLOATS),
    "rwkv7c": TargetFormat(".bin", ("f32",)),
    "gguf": TargetFormat(".gguf", (*_FLOATS, "q8_0", "q4_0")),
    "saved": TargetFormat(".safetensors", ()),
}
DTYPES = FORMATS["gguf"].dtypes

_BY_ENDING = {".st": "st", ".state": "st", ".pth": "pth", ".pt": "pth", ".gguf": "gguf"}


@dataclass(frozen=True)
class ConvertOptions:
    to: str | None = None
    dtype: str | None = None
    quant: object = None
    lora: object = None
    state: object = None
    tokenizer: object = None
    layout: str | None = None
    pad_head: bool = False
    write_tokenizer: bool = False
    hf: bool = False
    lora_alpha: object = None

    def tidied(self) -> "ConvertOptions":
        """With names in lower case, once each value is known to be of its kind."""
        for name in ("pad_head", "write_tokenizer", "hf"):
            check_flag(name, getattr(self, name))
        return replace(
            self,
            to=_one_of("to", self.to, tuple(FORMATS)),
            dtype=_one_of("The type", self.dtype, DTYPES),
            quant=None if isinstance(self.quant, str) and self.quant == "none" else self.quant,
        )

    def for_rwkv(self, output: str | None) -> "ConvertOptions":
        """With the format settled, by the output's name if need be."""
        to = self.to or self._implied_format(output)
        if self.hf:
            raise OptionError(
                "`hf` is for legacy LLaMA files. For RWKV, the format fla is a Hugging Face folder."
            )
        if self.dtype and self.dtype not in FORMATS[to].dtypes:
            choice = " or ".join(FORMATS[to].dtypes) or "what `quant` says"
            raise OptionError(f"The format {to} is written as {choice}, not as {self.dtype}.")
        if self.quant is not None and to != "saved":
            raise OptionError(
                f"`quant` is for the format saved, not {to}. For a quantised GGUF, give q8_0 or "
                "q4_0 as `dtype`."
            )
        if self.write_tokenizer and to != "rwkv7c":
            raise OptionError(f"A tokenizer file is written for the format rwkv7c, not {to}.")
        if self.tokenizer is not None and to not in ("gguf", "saved") and not self.write_tokenizer:
            raise OptionError(
                "A tokenizer is written into gguf and saved files, and on request beside an "
                f"rwkv7c one. Leave it out for this {to} file."
            )
        if self.pad_head and to == "saved":
            raise OptionError("A saved model has no use for a padded head. Leave `pad_head` out.")
        return replace(self, to=to)

    def refuse(self, subject: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) not in (None, False, [], ()):
                raise OptionError(f"The option `{name}` does not apply to {subject}. Leave it out.")

    def _implied_format(self, output: str | None) -> str:
        ending = PurePath(output).suffix.lower() if output else None
        if ending in (None, ".safetensors") and self.quant is not None:
            return "saved"
        if ending == ".safetensors":
            return "safetensors"
        if ending is None or ending in _BY_ENDING:
            return _BY_ENDING[ending or ".st"]
        raise OptionError(
            f"The name {output} does not say which format to write. End it in .st, .pth, "
            f".safetensors or .gguf, or choose one with `to`: {', '.join(FORMATS)}."
        )


def check_flag(name: str, flag: object) -> None:
    if not isinstance(flag, bool):
        raise OptionError(f"{name} is true or false, not {flag!r:.40}.")


def _one_of(what: str, given: object, names: tuple[str, ...]) -> str | None:
    name = None if given is None else str(given).strip().lower()
    if name is not None and name not in names:
        raise OptionError(f"{what} is one of {', '.join(names)}; not {given!r:.40}.")
    return name
