"""rwkv7.c's flat file, the `.extra` file of a DeepEmbed model, and the tokenizer's."""

from collections.abc import Mapping
from pathlib import PurePath

from rwkv_web.convert.contents import Contents
from rwkv_web.convert.options import ConvertOptions
from rwkv_web.convert.plan import Output
from rwkv_web.convert.targets.common import longest_match_tokenizer, plain_model
from rwkv_web.errors import OptionError
from rwkv_web.formats.dtypes import F32
from rwkv_web.formats.encoding import encoded
from rwkv_web.formats.readers.rwkv7c import Header, extra_layout, layout
from rwkv_web.formats.tensor import Shape, Tensor
from rwkv_web.formats.writers.rwkv7c import tokenizer_file, write_rwkv7c
from rwkv_web.text.tokenizers import NO_TEXT


async def outputs(contents: Contents, name: str, options: ConvertOptions) -> list[Output]:
    model, tensors = plain_model(contents, "rwkv7c", ("7", "7a"))
    spec, deep_embed = model.spec, contents.version == "7a"

    def rank(part: str) -> int:
        factor = tensors.get(f"blocks.{spec.layers - 1}.{part}")
        return factor.shape[1] if factor else 0

    def in_order(shapes: Mapping[str, Shape]) -> dict[str, Tensor]:
        return {key: encoded(tensors[key], F32, key) for key in shapes}

    header = Header(
        0, spec.head_size, spec.width, spec.layers, spec.vocab,
        rank("att.w1"), rank("att.a1"), rank("att.g1"), rank("att.v1"),
        deep_embed=int(deep_embed), s_rank=rank("ffn.s1"),
    )  # fmt: skip
    if spec.ffn != 4 * spec.width:
        contents.warnings.append(
            f"The FFN's width is {spec.ffn:,}, and rwkv7.c assumes 4 times the model's, "
            f"{4 * spec.width:,}. The C program will misread this file unless it is changed."
        )
    files = [
        Output.of_tensors(name, write_rwkv7c, in_order(layout(header, spec.ffn)), header=header)
    ]
    if deep_embed:
        files.append(
            Output.of_tensors(f"{name}.extra", write_rwkv7c, in_order(extra_layout(header)))
        )
    if options.write_tokenizer:
        token_bytes = (await longest_match_tokenizer(model, options)).token_bytes
        if token_bytes[0] not in NO_TEXT:
            raise OptionError(
                "This vocabulary has a token at id 0, which rwkv7.c's tokenizer file keeps empty "
                "for the end of a text. Convert without `write_tokenizer`."
            )
        data = tokenizer_file([b"", *token_bytes[1:]])
        files.append(Output.of_bytes(f"{PurePath(name).stem}.tokenizer.bin", data))
    return files
