"""The post-processors of a `tokenizer.json`, which put special tokens round a text."""

from rwkv_web.text.tokenizers.huggingface.components import (
    Component,
    UnsupportedTokenizerError,
    steps,
)


def surrounding_ids(processor: Component | None) -> tuple[list[int], list[int]]:
    """The ids that go before a text, and those that go after it."""
    opening: list[int] = []
    closing: list[int] = []
    for step in steps(processor, "processors"):
        before, after = _ids_of_step(step)
        opening = before + opening
        closing = closing + after
    return opening, closing


def _ids_of_step(step: Component) -> tuple[list[int], list[int]]:
    match step["type"]:
        case "ByteLevel":  # it only moves offsets
            return [], []
        case "BertProcessing" | "RobertaProcessing":
            _, start = step["cls"]
            _, end = step["sep"]
            return [start], [end]
        case "TemplateProcessing":
            return _ids_of_template(step)
    raise UnsupportedTokenizerError(f"the {step['type']} post-processor")


def _ids_of_template(step: Component) -> tuple[list[int], list[int]]:
    """A template lists special tokens and, as its one "Sequence", the text."""
    groups: list[list[int]] = [[]]
    for item in step["single"]:
        if "Sequence" in item:
            groups.append([])
        else:
            groups[-1] += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
    if len(groups) != 2:
        raise UnsupportedTokenizerError("a TemplateProcessing without exactly one $A")
    return groups[0], groups[1]
