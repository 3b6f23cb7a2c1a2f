"""The format rwkv7c: rwkv7.c's flat file, a DeepEmbed model's `.extra` file and the tokenizer's."""

from collections.abc import Iterable, Mapping
from pathlib import PurePath

from rwkv_web.checkpoint import Checkpoint, Spec
from rwkv_web.checkpoint.defaults import read_defaults
from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import ConversionPlan, Output
from rwkv_web.convert.targets.common import (
    require_longest_match_tokenizer,
    require_plain_model,
    used_tensors,
    warn_of_extras,
)
from rwkv_web.errors import Option, OptionError
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.readers.rwkv7c import Header, extra_layout, layout
from rwkv_web.formats.tensor import Tensor
from rwkv_web.formats.writers.rwkv7c import tokenizer_file, write_rwkv7c
from rwkv_web.text.tokenizers import NO_TEXT


async def plan(contents: Contents, name: str, options: ConvertOptions) -> ConversionPlan:
    model = require_plain_model(contents, "rwkv7c", ("7", "7a"))
    spec = model.spec
    tensors = used_tensors(contents)
    header = _header(spec, tensors)

    weights = _as_f32_in_order(tensors, layout(header, spec.ffn))
    outputs = [Output.of_tensors(name, write_rwkv7c, weights, header=header)]
    if header.deep_embed:
        tables = _as_f32_in_order(tensors, extra_layout(header))
        outputs.append(Output.of_tensors(f"{name}.extra", write_rwkv7c, tables))
    if options.write_tokenizer:
        data = await _tokenizer_bytes(model, options)
        outputs.append(Output.of_bytes(f"{PurePath(name).stem}.tokenizer.bin", data))

    warnings = warn_of_extras(contents.extras)
    if spec.ffn != 4 * spec.width:
        warnings.append(
            f"The FFN's width is {spec.ffn:,}, and rwkv7.c assumes 4 times the model's, "
            f"{4 * spec.width:,}. The C program will misread this file unless it is changed."
        )
    if read_defaults(contents.metadata):
        warnings.append(
            f"The format rwkv7c has no place for the chat template and sampling defaults of "
            f"{contents.name}. Give them to whatever runs the result."
        )
    return ConversionPlan("rwkv7c", outputs, warnings)


def _header(spec: Spec, tensors: Mapping[str, Tensor]) -> Header:
    def rank_of(name: str) -> int:
        factor = tensors.get(f"blocks.{spec.layers - 1}.{name}")
        return factor.shape[1] if factor else 0

    return Header(
        quant=0,
        head_size=spec.head_size,
        width=spec.width,
        layers=spec.layers,
        vocab=spec.vocab,
        w_rank=rank_of("att.w1"),
        a_rank=rank_of("att.a1"),
        g_rank=rank_of("att.g1"),
        v_rank=rank_of("att.v1"),
        deep_embed=int(spec.version == "7a"),
        s_rank=rank_of("ffn.s1"),
    )


def _as_f32_in_order(tensors: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
    return {name: encoded(tensors[name], F32, name) for name in names}


async def _tokenizer_bytes(model: Checkpoint, options: ConvertOptions) -> bytes:
    tokenizer = await require_longest_match_tokenizer(model, options)
    first_token, *other_tokens = tokenizer.token_bytes
    if first_token not in NO_TEXT:
        raise OptionError(
            "This vocabulary has a token at id 0, which rwkv7.c's tokenizer file keeps empty for "
            "the end of a text. Convert without ",
            Option("write_tokenizer"),
            ".",
        )
    return tokenizer_file([b"", *other_tokens])
