"""A terminal chat with a converted LLaMA, run by transformers."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rwkv_web.cli.console.text import printable
from rwkv_web.errors import FileError, OptionError

PREAMBLE = "A dialogue in which a user talks to an assistant, who answers briefly and well.\n"
MAX_REPLY_TOKENS = 200


def load_tokenizer(path: Path) -> Any:
    """From a SentencePiece `tokenizer.model`, or the folder that holds one."""
    if missing := [n for n in ("torch", "transformers", "sentencepiece") if not find_spec(n)]:
        raise OptionError(
            f"--chat needs {', '.join(missing)}. Install rwkv-web with its extra `llama`, as in "
            "pip install '.[llama]'."
        )
    file = path / "tokenizer.model" if path.is_dir() else path
    try:
        return import_module("sentencepiece").SentencePieceProcessor(model_file=str(file))
    except (OSError, RuntimeError):
        cause = "is not a SentencePiece model" if file.is_file() else "is missing"
        raise FileError(f"{file} {cause}. Give LLaMA's tokenizer.model as --tokenizer.") from None


def chat(converted: Path, tokenizer: Any) -> None:
    """Until the input ends."""
    model = _load(converted)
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
        if question:
            history += f"User: {question}\nAssistant:"
            reply = _reply(model, tokenizer, history)
            print(f"Assistant: {printable(reply)}")
            history += f" {reply}\n"


def _load(converted: Path) -> Any:
    torch, transformers = import_module("torch"), import_module("transformers")
    transformers.logging.disable_progress_bar()
    kind = transformers.LlamaForCausalLM
    if converted.suffix == ".safetensors":
        return kind.from_pretrained(converted.parent, local_files_only=True)
    saved = torch.load(converted, weights_only=True, mmap=True)
    config = transformers.LlamaConfig(**saved["config"])
    return kind.from_pretrained(None, config=config, state_dict=saved["state_dict"])


def _reply(model: Any, tokenizer: Any, history: str) -> str:
    """One line. The oldest text makes way once the context is full."""
    torch = import_module("torch")
    room = model.config.max_position_embeddings - MAX_REPLY_TOKENS - 1
    prompt = [model.config.bos_token_id, *tokenizer.encode(history)[-room:]]

    def text_of(tokens: Any) -> str:
        return str(tokenizer.decode(tokens[0, len(prompt) :].tolist())).lstrip()

    def line_ended(tokens: Any, *_: object, **__: object) -> Any:
        return torch.tensor(["\n" in text_of(tokens)])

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
    return text_of(tokens).partition("\n")[0].strip()
