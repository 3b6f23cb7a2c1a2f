"""The grammar of a whole reply, for constrained decoding.

A reply is an optional thought in `<think>` tags, and then an answer: free text, JSON, a text that
matches a regex, or tool calls.
"""

import math

from rwkv_web.cooperative import Pausable
from rwkv_web.errors import Option, OptionError
from rwkv_web.serving.requests.constraints import OutputConstraints
from rwkv_web.serving.requests.formats import Schema
from rwkv_web.text.grammar.budget import Budget, within_time_limit
from rwkv_web.text.grammar.json_schema import schema_rule
from rwkv_web.text.grammar.json_schema.layout import Member, json_layout
from rwkv_web.text.grammar.positions import Position, start_pausably
from rwkv_web.text.grammar.regex import PatternError, escape, parse, text_rule
from rwkv_web.text.grammar.rules import Rule, either, length, optional, repeat
from rwkv_web.text.streaming import THOUGHT_CLOSE, THOUGHT_OPEN
from rwkv_web.text.tool_calls import FENCE

# A chat's prompt ends with a label such as "Assistant:". The model is used to writing the space
# that follows, so the grammar allows it.
_SPACE: Rule = (frozenset(b" \n"),)
_UP_TO_TWO_SPACES = repeat(_SPACE, 0, 2)


def compile_grammar(constraints: OutputConstraints) -> Pausable[tuple[Position, list[str]]]:
    """The parser's position at the start of a reply, and warnings.

    Those name what cannot be enforced in a schema that is not `strict`.
    """
    compiler = _ReplyCompiler(constraints)
    reply = yield from within_time_limit(compiler.reply())
    first_position = yield from start_pausably(reply)
    return first_position, list(dict.fromkeys(compiler.warnings))


class _ReplyCompiler:
    """The compiler of one request's constraints, which share one limit on the work of compiling."""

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
            return (b">", *thought, *answer)  # the prompt ends with "<think"
        if self._constraints.allows_free_text:  # the model may think unasked
            thought = yield from self._thought()
            return either(answer, (*_UP_TO_TWO_SPACES, THOUGHT_OPEN.encode(), *thought, *answer))
        return answer

    def _answers(self) -> Pausable[list[Rule]]:
        """The rule of each kind of answer that is allowed."""
        constraints = self._constraints
        answers = []
        if constraints.tools.allowed:
            calls = yield from self._tool_calls()
            answers.append(_UP_TO_TWO_SPACES + calls)
        if constraints.format.regex is not None:
            regex_text = yield from self._regex_text(constraints.format.regex)
            answers.append(regex_text)
        if constraints.format.schema is not None:
            value = yield from self._json_value(constraints.format.schema)
            # It is compiled even where a tool must be called, so that a bad schema is refused.
            if not constraints.tools.must_call:
                answers.append(value)
        if constraints.allows_free_text:
            starts_call_or_thought = rf"^\s*({FENCE}|{THOUGHT_OPEN})"
            text = yield from text_rule(self._budget, wanted=(), unwanted=(starts_call_or_thought,))
            answers.append(text)
        return answers

    def _thought(self) -> Pausable[Rule]:
        """Any text up to the first closing tag, but none that runs into the next turn."""
        turn_stops = map(escape, self._constraints.turn_stops)
        ends_with_tag = f"{THOUGHT_CLOSE}$"
        goes_on_after_tag = rf"{THOUGHT_CLOSE}[\s\S]"
        forbidden = "|".join([goes_on_after_tag, *turn_stops])
        return (yield from text_rule(self._budget, wanted=(ends_with_tag,), unwanted=(forbidden,)))

    def _warnings_for(self, schema: Schema) -> list[str] | None:
        """Where to note what cannot be enforced. None for a strict schema, which is refused."""
        return None if schema.strict else self.warnings

    def _json_value(self, schema: Schema) -> Pausable[Rule]:
        """JSON that meets the schema, after the white space that is natural where it starts."""
        warnings = self._warnings_for(schema)
        value = yield from schema_rule(self._budget, schema.text, self._layout, warnings)
        if self._constraints.follows == "thought":
            return _UP_TO_TWO_SPACES + value
        if self._constraints.follows == "label":
            return optional(_SPACE) + value
        if self._constraints.compact_json:
            return value
        return optional((b" ",)) + value

    def _regex_text(self, regex: str) -> Pausable[Rule]:
        """The texts that match the regex. In a chat, a space or a line end may come first."""
        name = "response_format"
        try:
            parse(regex)  # alone, so that a stray ) cannot close the group below
            whole = (f"^(?:{regex})$",)
            rule = yield from text_rule(self._budget, wanted=whole)
            if self._constraints.follows != "prompt":
                without_space = yield from text_rule(self._budget, whole, unwanted=("^[ \n]",))
                rule = either(_SPACE + rule, without_space)
        except PatternError as error:
            problem = f" cannot be used: {error}."
            raise OptionError("The regex of ", Option(name), problem, option=name) from None
        matches_nothing = length(rule) == math.inf  # the length of its shortest text
        if matches_nothing:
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
                self._warnings_for(tool.parameters),
                f"The schema of the tool {tool.name}",
                only_objects=True,
            )
            name = (layout.constant(tool.name),)
            record = yield from layout.record(
                [Member("name", name, required=True), Member("arguments", arguments, required=True)]
            )
            calls.append(record)
        call = either(*calls)
        most = math.inf if self._constraints.tools.parallel else 1
        array_of_calls = layout.array(prefix=[], item=call, least=1, most=most)
        return (f"{FENCE}\n".encode(), *either(call, array_of_calls))
