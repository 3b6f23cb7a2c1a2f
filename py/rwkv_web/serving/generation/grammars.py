"""The grammar of a whole reply: perhaps a thought, and then text, JSON, a match or tool calls."""

import math

from rwkv_web.cooperative import Pausable
from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.serving.requests.formats import Schema
from rwkv_web.text.grammar.budget import Budget, within_time_limit
from rwkv_web.text.grammar.json_schema import schema_rule
from rwkv_web.text.grammar.json_schema.layout import json_layout
from rwkv_web.text.grammar.positions import Position, start_pausably
from rwkv_web.text.grammar.regex import PatternError, escape, parse, text_rule
from rwkv_web.text.grammar.rules import Rule, either, length, optional, repeat
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.tool_calls import FENCE

# A prompt never ends in a space, so the model is used to writing one.
_SPACE: Rule = (frozenset(b" \n"),)
_GAP = repeat(_SPACE, 0, 2)


def compile_grammar(constraints: OutputConstraints) -> Pausable[tuple[Position, list[str]]]:
    """The grammar's first position, and warnings of what it leaves unenforced in lax schemas."""
    compiler = _ReplyCompiler(constraints)
    reply = yield from within_time_limit(compiler.reply())
    first_position = yield from start_pausably(reply)
    return first_position, list(dict.fromkeys(compiler.warnings))


class _ReplyCompiler:
    """The compiler of one request's constraints, which share one budget."""

    def __init__(self, constraints: OutputConstraints) -> None:
        self.warnings: list[str] = []
        self._constraints = constraints
        self._layout = json_layout(constraints.compact_json)
        self._budget = Budget()

    def reply(self) -> Pausable[Rule]:
        answers = yield from self._answers()
        answer = either(*answers)
        if self._constraints.follows == "thought":
            thought = yield from self._thought()
            return (b">", *thought, *answer)  # the prompt ends one byte short of the opening tag
        if self._constraints.allows_free_text:  # the model may think unasked
            thought = yield from self._thought()
            return either(answer, (*_GAP, THOUGHT_OPEN.encode(), *thought, *answer))
        return answer

    def _answers(self) -> Pausable[list[Rule]]:
        """The rule of each kind of answer that is allowed."""
        constraints = self._constraints
        answers = []
        if constraints.tools.allowed:
            calls = yield from self._tool_calls()
            answers.append(_GAP + calls)
        if constraints.format.regex is not None:
            match = yield from self._match(constraints.format.regex)
            answers.append(match)
        if constraints.format.schema is not None:
            value = yield from self._json_value(constraints.format.schema)  # checks the schema
            if not constraints.tools.must_call:
                answers.append(value)
        if constraints.allows_free_text:
            text = yield from text_rule(self._budget, (), (rf"^\s*({FENCE}|{THOUGHT_OPEN})",))
            answers.append(text)
        return answers

    def _thought(self) -> Pausable[Rule]:
        """Any text up to the first closing tag, but none that runs into the next turn."""
        turn_stops = map(escape, self._constraints.turn_stops)
        forbidden = "|".join([rf"{THOUGHT_CLOSE}[\s\S]", *turn_stops])
        return text_rule(self._budget, (f"{THOUGHT_CLOSE}$",), (forbidden,))

    def _json_value(self, schema: Schema) -> Pausable[Rule]:
        warnings = None if schema.strict else self.warnings
        value = yield from schema_rule(self._budget, schema.text, self._layout, warnings)
        if self._constraints.follows == "thought":
            return _GAP + value
        if self._constraints.follows == "label":
            return optional(_SPACE) + value
        if self._constraints.compact_json:
            return value
        return optional((b" ",)) + value

    def _match(self, regex: str) -> Pausable[Rule]:
        """The texts that match. A space or line end after a label is not part of the match."""
        name = "response_format"
        try:
            parse(regex)  # alone, so that a stray ) cannot close the group below
            whole = (f"^(?:{regex})$",)
            rule = yield from text_rule(self._budget, whole)
            if self._constraints.follows != "prompt":
                without_space = yield from text_rule(self._budget, whole, ("^[ \n]",))
                rule = either(_SPACE + rule, without_space)
        except PatternError as error:
            problem = f" cannot be used: {error}."
            raise OptionError("The regex of ", Option(name), problem, option=name) from None
        if length(rule) == math.inf:
            raise OptionError("No text can match the regex of ", Option(name), ".", option=name)
        return rule

    def _tool_calls(self) -> Pausable[Rule]:
        """A code fence, and then one call or an array of them."""
        layout = self._layout
        calls = []
        for tool in self._constraints.tools.allowed:
            arguments = yield from schema_rule(
                self._budget,
                tool.parameters.text,
                layout,
                None if tool.parameters.strict else self.warnings,
                f"The schema of the tool {tool.name}",
                only_objects=True,
            )
            name = (layout.constant(tool.name),)
            record = yield from layout.record(
                [("name", name, True), ("arguments", arguments, True)]
            )
            calls.append(record)
        call = either(*calls)
        most = math.inf if self._constraints.tools.parallel else 1
        return (f"{FENCE}\n".encode(), *either(call, layout.array([], call, 1, most)))
