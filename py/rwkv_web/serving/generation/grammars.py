"""The grammar of a whole reply: perhaps a thought, and then text, JSON, a match or tool calls."""

import math

from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.serving.requests.formats import Schema
from rwkv_web.text.grammar.json_schema import schema_rule
from rwkv_web.text.grammar.json_schema.layout import json_layout
from rwkv_web.text.grammar.positions import Position, start
from rwkv_web.text.grammar.regex import PatternError, escape, parse, text_rule
from rwkv_web.text.grammar.rules import Rule, either, length, optional, repeat
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.tool_calls import FENCE

# A prompt never ends in a space, so the model is used to writing one.
_SPACE: Rule = (frozenset(b" \n"),)
_GAP = repeat(_SPACE, 0, 2)


def compile_grammar(constraints: OutputConstraints) -> tuple[Position, list[str]]:
    """The grammar's first position, and warnings of what it leaves unenforced in lax schemas."""
    warnings: list[str] = []
    answer = either(*_answers(constraints, warnings))
    if constraints.follows == "thought":  # the prompt ends one byte short of the opening tag
        reply: Rule = (b">", *_thought(constraints), *answer)
    elif constraints.allows_free_text:  # the model may think unasked
        reply = either(answer, (*_GAP, THOUGHT_OPEN.encode(), *_thought(constraints), *answer))
    else:
        reply = answer
    return start(reply), list(dict.fromkeys(warnings))


def _answers(constraints: OutputConstraints, warnings: list[str]) -> list[Rule]:
    """The rule of each kind of answer that is allowed."""
    answers = []
    if constraints.tools.allowed:
        answers.append(_GAP + _tool_calls(constraints, warnings))
    if constraints.format.regex is not None:
        is_after_label = constraints.follows != "prompt"
        answers.append(_match(constraints.format.regex, may_start_with_space=is_after_label))
    if constraints.format.schema is not None:
        value = _json_value(constraints.format.schema, constraints, warnings)  # checks the schema
        if not constraints.tools.must_call:
            answers.append(value)
    if constraints.allows_free_text:
        answers.append(text_rule((), (rf"^\s*({FENCE}|{THOUGHT_OPEN})",)))
    return answers


def _thought(constraints: OutputConstraints) -> Rule:
    """Any text up to the first closing tag, but none that runs into the next turn."""
    forbidden = "|".join([rf"{THOUGHT_CLOSE}[\s\S]", *map(escape, constraints.turn_stops)])
    return text_rule((f"{THOUGHT_CLOSE}$",), (forbidden,))


def _json_value(schema: Schema, constraints: OutputConstraints, warnings: list[str]) -> Rule:
    layout = json_layout(constraints.compact_json)
    value = schema_rule(schema.text, layout, None if schema.strict else warnings)
    if constraints.follows == "thought":
        return _GAP + value
    if constraints.follows == "label":
        return optional(_SPACE) + value
    if constraints.compact_json:
        return value
    return optional((b" ",)) + value


def _match(regex: str, may_start_with_space: bool) -> Rule:
    """The texts that match. A leading space or line end, if allowed, is not part of the match."""
    name = "response_format"
    try:
        parse(regex)  # alone, so that a stray ) cannot close the group below
        whole = (f"^(?:{regex})$",)
        rule = text_rule(whole)
        if may_start_with_space:
            rule = either(_SPACE + rule, text_rule(whole, ("^[ \n]",)))
    except PatternError as error:
        problem = f" cannot be used: {error}."
        raise OptionError("The regex of ", Option(name), problem, option=name) from None
    if length(rule) == math.inf:
        raise OptionError("No text can match the regex of ", Option(name), ".", option=name)
    return rule


def _tool_calls(constraints: OutputConstraints, warnings: list[str]) -> Rule:
    """A code fence, and then one call or an array of them."""
    layout = json_layout(constraints.compact_json)
    calls = []
    for tool in constraints.tools.allowed:
        arguments = schema_rule(
            tool.parameters.text,
            layout,
            None if tool.parameters.strict else warnings,
            f"The schema of the tool {tool.name}",
            only_objects=True,
        )
        name = (layout.constant(tool.name),)
        calls.append(layout.record([("name", name, True), ("arguments", arguments, True)]))
    call = either(*calls)
    most = math.inf if constraints.tools.parallel else 1
    return (f"{FENCE}\n".encode(), *either(call, layout.array([], call, 1, most)))
