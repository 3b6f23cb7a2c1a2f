"""The output formats. Each module's `plan` turns canonical contents into the files to write."""

from dataclasses import replace

from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan
from rwkv_web.convert.targets import blinkdl, fla, gguf, peft, rwkv7c, saved, web_rwkv
from rwkv_web.convert.targets.common import tokenizer_of
from rwkv_web.errors import OptionError
from rwkv_web.text.tokenizers import choose_tokenizer

_PLANNERS = {
    "st": web_rwkv.plan,
    "st-0.6.8": web_rwkv.plan,
    "pth": blinkdl.plan,
    "safetensors": blinkdl.plan,
    "fla": fla.plan,
    "peft": peft.plan,
    "rwkv7c": rwkv7c.plan,
    "gguf": gguf.plan,
    "saved": saved.plan,
}


async def plan_for(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    """The plan for the format `options.to`. Any files beside the output are named after `name`."""
    assert options.to
    plan = await _PLANNERS[options.to](contents, name, options)
    warnings = contents.warnings + plan.warnings
    if not options.writes_vocabulary(options.to) and await _has_own_vocabulary(contents):
        warnings.append(
            f"{contents.name} comes with a vocabulary of its own, which the format {options.to} "
            "does not hold. Give it to whatever runs the result."
        )
    return replace(plan, warnings=warnings)


async def _has_own_vocabulary(contents: Contents) -> bool:
    """Whether the model comes with a vocabulary other than the one that its size suggests."""
    model = contents.checkpoint
    if model is None or not (model.vocabulary or model.vocabulary_file):
        return False
    try:
        own = await tokenizer_of(model)
        suggested = await choose_tokenizer(None, model.spec.vocab)
    except OptionError:
        return True
    # Files differ in how they spell id 0, the end of a text.
    return list(own.token_bytes[1:]) != list(suggested.token_bytes[1:])
