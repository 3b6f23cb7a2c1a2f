"""The grammar of a whole reply: perhaps a thought, and then words, JSON, a match or calls."""

import math

from rwkv_web.errors import OptionError
from rwkv_web.serving.forms import ReplyForm
from rwkv_web.text.grammar.json_schema import schema_rule
from rwkv_web.text.grammar.json_schema.layout import json_layout
from rwkv_web.text.grammar.regex import PatternError, escape, parse, text_rule
from rwkv_web.text.grammar.rules import Position, Rule, either, length, repeat, start
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.tool_calls import FENCE

# A prompt never ends in a space, so the model is used to writing one.
_SPACE: Rule = (frozenset(b" \n"),)
_GAP = repeat(_SPACE, 0, 2)


def compile_form(form: ReplyForm) -> tuple[Position, list[str]]:
    """The first position, and what was passed over in schemas that are not strict."""
    warnings: list[str] = []
    options = []
    if form.tools:
        options.append(_GAP + _calls(form, warnings))
    if form.regex is not None:
        options.append(_match(form.regex, spaced=form.follows != "prompt"))
    if form.schema is not None:
        notes = None if form.schema.strict else warnings
        value = schema_rule(form.schema.text, json_layout(form.compact), notes)
        gaps = {"prompt": () if form.compact else either((), (b" ",)), "thought": _GAP}
        if not form.must_call:
            options.append(gaps.get(form.follows, either((), _SPACE)) + value)
    if form.allows_words:
        options.append(text_rule((), (rf"^\s*({FENCE}|{THOUGHT_OPEN})",)))
    answer = either(*options)
    if form.follows == "thought":  # the prompt ends one byte short of the tag
        answer = (b">", *_thought(form), *answer)
    elif form.allows_words:
        answer = either(answer, (*_GAP, THOUGHT_OPEN.encode(), *_thought(form), *answer))
    return start(answer), list(dict.fromkeys(warnings))


def _thought(form: ReplyForm) -> Rule:
    """Any text up to the first closing tag, but none that runs into the next turn."""
    forbidden = "|".join([rf"{THOUGHT_CLOSE}[\s\S]", *map(escape, form.turn_stops)])
    return text_rule((f"{THOUGHT_CLOSE}$",), (forbidden,))


def _match(regex: str, spaced: bool) -> Rule:
    """If `spaced`, one space or line end may come first, and is not part of the match."""
    try:
        parse(regex)  # alone, so that a stray ) cannot close the group below
        whole = (f"^(?:{regex})$",)
        rule = text_rule(whole)
        if spaced:
            rule = either(_SPACE + rule, text_rule(whole, ("^[ \n]",)))
    except PatternError as error:
        raise OptionError(f"The regex of response_format cannot be used: {error}.") from None
    if length(rule) == math.inf:
        raise OptionError("No text can match the regex of response_format.")
    return rule


def _calls(form: ReplyForm, warnings: list[str]) -> Rule:
    layout = json_layout(form.compact)
    options = []
    for tool in form.tools:
        notes = None if tool.parameters.strict else warnings
        name = f"The schema of the tool {tool.name}"
        arguments = schema_rule(tool.parameters.text, layout, notes, name, only_objects=True)
        members = [("name", (layout.constant(tool.name),), True), ("arguments", arguments, True)]
        options.append(layout.record(members))
    call = either(*options)
    several = layout.array([], call, 1, math.inf if form.parallel else 1)
    return (f"{FENCE}\n".encode(), *either(call, several))
