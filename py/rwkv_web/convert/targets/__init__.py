"""One module for each family of formats: from canonical contents to the files to write."""

from importlib import import_module

from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.errors import OptionError
from rwkv_web.text.tokenizers import choose_tokenizer

_MODULES = {"st": "web_rwkv", "st-0.6.8": "web_rwkv", "pth": "blinkdl", "safetensors": "blinkdl"}


async def plan_for(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    """`name` is that of the output, from which the names of any files beside it follow."""
    to = options.to
    assert to
    target = import_module(f"{__name__}.{_MODULES.get(to, to)}")
    outputs: list[Output] = await target.outputs(contents, name, options)
    keeps_vocabulary = to in ("gguf", "saved") or options.write_tokenizer
    if not keeps_vocabulary and await _has_own_vocabulary(contents):
        contents.warnings.append(
            f"{contents.name} comes with a vocabulary of its own, which the format {to} does not "
            "hold. Give it to whatever runs the result."
        )
    return ConversionPlan(to, outputs, contents.warnings, in_folder=to == "fla")


async def _has_own_vocabulary(contents: Contents) -> bool:
    model = contents.checkpoint
    if model is None or not (model.vocabulary or model.vocabulary_file):
        return False
    try:
        own = await choose_tokenizer(
            None, model.spec.vocab, model.vocabulary, model.vocabulary_file
        )
        usual = await choose_tokenizer(None, model.spec.vocab)
    except OptionError:
        return True
    return list(own.token_bytes[1:]) != list(usual.token_bytes[1:])
