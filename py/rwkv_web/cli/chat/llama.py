"""The chat of `convert --chat`: a converted LLaMA, run by transformers."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rwkv_web.cli.console.streams import has_undecoded_bytes
from rwkv_web.cli.console.text import printable
from rwkv_web.decoding import not_utf8
from rwkv_web.errors import FileError, OptionError

PREAMBLE = "A dialogue in which a user talks to an assistant, who answers briefly and well.\n"
MAX_REPLY_TOKENS = 200


def load_tokenizer(file: Path) -> Any:
    """The SentencePiece tokenizer in a `tokenizer.model`."""
    missing = [name for name in ("torch", "transformers", "sentencepiece") if not find_spec(name)]
    if missing:
        raise OptionError(
            f"--chat needs {', '.join(missing)}. Install rwkv-web with its extra `llama`, as in "
            "pip install '.[llama]'."
        )
    try:
        return import_module("sentencepiece").SentencePieceProcessor(model_file=str(file))
    except (OSError, RuntimeError):
        cause = "is not a SentencePiece model" if file.is_file() else "is missing"
        raise FileError(f"{file} {cause}. Give LLaMA's tokenizer.model as --tokenizer.") from None


def chat(converted: Path, tokenizer: Any) -> None:
    """Chat with the converted weights until the input ends."""
    model = _load_model(converted)
    if tokenizer.vocab_size() != model.config.vocab_size:
        raise OptionError(
            f"The tokenizer has {tokenizer.vocab_size():,} tokens and the model "
            f"{model.config.vocab_size:,}. Give the model's own as --tokenizer."
        )
    history = PREAMBLE
    while True:
        try:
            question = input("User: ").strip()
        except EOFError:
            print()
            return
        except UnicodeDecodeError:
            raise not_utf8("The input") from None
        if has_undecoded_bytes(question):
            raise not_utf8("The input")
        if question:
            history += f"User: {question}\nAssistant:"
            reply = _reply(model, tokenizer, history)
            print(f"Assistant: {printable(reply)}")
            history += f" {reply}\n"


def _load_model(converted: Path) -> Any:
    torch = import_module("torch")
    transformers = import_module("transformers")
    transformers.logging.disable_progress_bar()
    model_class = transformers.LlamaForCausalLM
    if converted.suffix == ".safetensors":
        return model_class.from_pretrained(converted.parent, local_files_only=True)
    saved = torch.load(converted, weights_only=True, mmap=True)
    config = transformers.LlamaConfig(**saved["config"])
    return model_class.from_pretrained(None, config=config, state_dict=saved["state_dict"])


def _reply(model: Any, tokenizer: Any, history: str) -> str:
    """A reply of one line. The oldest text makes way once the context is full."""
    torch = import_module("torch")
    prompt_limit = model.config.max_position_embeddings - MAX_REPLY_TOKENS - 1
    prompt = [model.config.bos_token_id, *tokenizer.encode(history)[-prompt_limit:]]

    def reply_in(tokens: Any) -> str:
        return str(tokenizer.decode(tokens[0, len(prompt) :].tolist())).lstrip()

    def line_ended(tokens: Any, *_: object, **__: object) -> Any:
        return torch.tensor(["\n" in reply_in(tokens)])

    tokens = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        max_new_tokens=MAX_REPLY_TOKENS,
        do_sample=True,
        temperature=0.8,
        top_p=0.95,
        pad_token_id=model.config.eos_token_id,
        stopping_criteria=[line_ended],
    )
    return reply_in(tokens).partition("\n")[0].strip()
