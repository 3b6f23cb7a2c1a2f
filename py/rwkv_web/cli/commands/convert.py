"""Write a model, a LoRA adapter or a tuned state in another format.

formats:
  st, st-0.6.8   web-rwkv's current layout, and that of its older converter
  pth            BlinkDL's names, for PyTorch
  safetensors    the same names
  fla            flash-linear-attention's folder
  peft           a LoRA as peft's folder, for RWKV's Hugging Face releases
  rwkv7c         rwkv7.c's flat file
  gguf           for llama.cpp, with the vocabulary
  saved          rwkv-web's own, quantised by --quant

examples:
  rwkv-web convert model.pth model.st
  rwkv-web convert model.pth model.gguf --type q8_0
  rwkv-web convert model.pth merged.pth --lora adapter.pth --lora-alpha 32
  rwkv-web convert --input_dir models/7B --prefix ggml-model-q4_0 --hf
"""

import argparse
import asyncio
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rwkv_web.cli.chat import llama as llama_chat
from rwkv_web.cli.console.progress import ProgressLine
from rwkv_web.cli.console.signals import ending_as_on_ctrl_c
from rwkv_web.cli.console.text import format_bytes, print_warnings, printable
from rwkv_web.cli.options.model import add_layout_option, add_model_options
from rwkv_web.cli.options.values import path
from rwkv_web.convert.job import open_job
from rwkv_web.convert.llama import find_model
from rwkv_web.convert.options import DTYPES, FORMATS, ConvertOptions
from rwkv_web.convert.plan import TensorInfo
from rwkv_web.errors import OptionError
from rwkv_web.formats.sniff import sniff
from rwkv_web.sources import FileSource
from rwkv_web.sources.sinks import check_outputs, resolve_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s IN [OUT] [--to FORMAT] [options]"
    add = parser.add_argument
    source = add("source", metavar="IN", help="a file, a folder, a URL or a catalogue name")
    target = add("target", type=path, metavar="OUT", help="default: ./converted.st")
    # With nargs="?", argparse would let no option stand between the two.
    source.required = False
    target.required = False
    add("--input", metavar="IN", help="the same as IN")
    add("--output", type=path, metavar="OUT", help="the same as OUT")
    add("--to", type=str.lower, choices=FORMATS, metavar="FORMAT", help="default: by OUT's ending")
    add("--type", type=str.lower, choices=DTYPES, help="default: the input's, or f16 for gguf")
    add("--pad-head", action="store_true", help="add rows of zeros to a short head, as RWKV-TTS's")
    add("--write-tokenizer", action="store_true", help="with rwkv7c, write its tokenizer file too")
    add_layout_option(parser)
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add("-v", "--verbose", action="store_true", help="list each tensor's name, shape and type")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")
    add_model_options(parser.add_argument_group("merging and quantising"))

    add = parser.add_argument_group("legacy LLaMA files (ggml, ggmf, ggjt version 1)").add_argument
    add("-i", "--input_dir", "--input-dir", type=path, metavar="DIR", help="the model's folder")
    add("-p", "--prefix", help="how its files' names begin; OUT is then DIR/PREFIX-to-torch.pth")
    add("--hf", action="store_true", help="use Hugging Face's names, and write a config")
    add("-c", "--chat", action="store_true", help="as --hf, then chat through transformers")


@ending_as_on_ctrl_c()
def run(arguments: argparse.Namespace) -> None:
    source, output = _input_and_output(arguments)
    options = ConvertOptions(
        to=arguments.to,
        dtype=arguments.type,
        quant=arguments.quant,
        lora=arguments.lora,
        lora_alpha=arguments.lora_alpha,
        state=arguments.state,
        tokenizer=arguments.tokenizer,
        layout=arguments.layout,
        pad_head=arguments.pad_head,
        write_tokenizer=arguments.write_tokenizer,
        hf=arguments.hf,
    )
    if arguments.chat:
        _convert_llama_and_chat(source, output, options, arguments)
    else:
        asyncio.run(_convert(source, output, options, arguments))


def _input_and_output(arguments: argparse.Namespace) -> tuple[str, Path | None]:
    """The input, and the output if there is one, in whichever way they were given."""
    if (arguments.input_dir is None) != (arguments.prefix is None):
        raise OptionError("--input_dir and --prefix go together.")
    inputs = [given for given in (arguments.input, arguments.input_dir) if given is not None]
    outputs = [given for given in (arguments.target, arguments.output) if given is not None]
    if inputs and arguments.source:  # After `--input IN`, the first positional argument is OUT.
        outputs.append(Path(arguments.source))
    elif arguments.source is not None:
        inputs.append(arguments.source)
    if len(inputs) != 1 or len(outputs) > 1:
        raise OptionError("Give one input and one output: IN OUT, or --input IN --output OUT.")

    output = outputs[0] if outputs else None
    if arguments.input_dir is None:
        return inputs[0], output
    first_part = asyncio.run(find_model(arguments.input_dir, arguments.prefix))
    return str(first_part), output or first_part.with_name(f"{arguments.prefix}-to-torch.pth")


async def _convert(
    source: str, output: Path | None, options: ConvertOptions, arguments: argparse.Namespace
) -> Path:
    """Convert, print what was written, and give the path of the weights."""
    async with open_job(source, output, options, arguments.overwrite) as job:
        if arguments.verbose:
            _print_tensors(job.plan.report().tensors)
        print_warnings(job.plan.warnings, arguments)
        progress = ProgressLine()
        try:
            result = await job.run(None if arguments.quiet else progress.show)
        finally:
            progress.clear()
    if not arguments.quiet:
        for file in result.files:
            print(f"Wrote {printable(file.name)} ({format_bytes(file.bytes)})")
    return resolve_output(job.paths[0])


def _print_tensors(tensors: list[TensorInfo]) -> None:
    for tensor in tensors:
        print(f"{printable(tensor.name):<48} {list(tensor.shape)!s:<20} {tensor.dtype}")
    sys.stdout.flush()  # before anything on standard error


def _convert_llama_and_chat(
    source: str, output: Path | None, options: ConvertOptions, arguments: argparse.Namespace
) -> None:
    """`--chat`. The tokenizer is loaded first, so that a missing one costs no conversion."""
    given = Path(source)
    if given.is_file() and not asyncio.run(_is_llama(given)):
        raise OptionError("--chat is for legacy LLaMA files. For RWKV, run `rwkv-web chat`.")
    model_folder = given if given.is_dir() else given.parent
    # In Meta's download, tokenizer.model lies in the folder above each model's.
    tokenizer_file = Path(arguments.tokenizer or model_folder.resolve().parent)
    if tokenizer_file.is_dir():
        tokenizer_file /= "tokenizer.model"
    tokenizer = llama_chat.load_tokenizer(tokenizer_file)
    if output and resolve_output(output).is_file():
        check_outputs([output], [tokenizer_file], arguments.overwrite)

    options = replace(options, hf=True, tokenizer=None)
    llama_chat.chat(asyncio.run(_convert(source, output, options, arguments)), tokenizer)


async def _is_llama(file: Path) -> bool:
    with closing(FileSource(file)) as source:
        return await sniff(source) == "llama"
