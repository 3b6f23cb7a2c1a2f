"""A request's `tools` and `tool_choice`: checked, and rewritten as a chat's."""

from rwkv_web.routes.http import Json
from rwkv_web.serving.options import OptionReader, listed, unsupported, wrong
from rwkv_web.serving.requests.compatibility import require_neutral
from rwkv_web.serving.requests.limits import MAX_TOOLS


def read_tools(request: OptionReader) -> list[Json]:
    """The request's tools, as its response repeats them. Any but a function is refused."""
    entries = listed("tools", request.take("tools", []), "a list of tools", MAX_TOOLS)
    tools = []
    for index, entry in enumerate(entries):
        tool = request.reader_for(entry, f"tools[{index}]")
        function = _read_function_name(tool)
        parameters = tool.take("parameters")
        if not isinstance(parameters, dict | None):
            raise wrong(tool.path("parameters"), "a JSON Schema", parameters)
        function["description"] = tool.text("description", "")
        function["parameters"] = parameters
        function["strict"] = tool.flag("strict")
        require_neutral(tool, "async", False)
        require_neutral(tool, "allowed_callers", ["direct"])
        tool.ignore("defer_loading", "output_schema")
        tool.finish()
        tools.append(function)
    return tools


def read_tool_choice(request: OptionReader) -> str | Json:
    """The request's `tool_choice`, as its response repeats it."""
    if isinstance(request.peek("tool_choice"), str | None):
        return request.choice("tool_choice", "auto", ("none", "auto", "required"))
    choice = request.nested("tool_choice")
    if choice.peek("type") == "allowed_tools":
        path = choice.path("tools")
        entries = listed(path, choice.take("tools"), "a list of tools", MAX_TOOLS)
        checked = {
            "type": choice.take("type"),
            "mode": choice.choice("mode", "auto", ("auto", "required")),
            "tools": [
                _read_function_name(choice.reader_for(each, f"{path}[]")) for each in entries
            ],
        }
    else:
        checked = _read_function_name(choice)
    choice.finish()
    return checked


def as_chat_tool(tool: Json) -> Json:
    function = {key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def as_chat_tool_choice(choice: str | Json) -> str | Json:
    if isinstance(choice, str):
        return choice
    if choice["type"] == "function":
        return as_chat_tool(choice)
    allowed = {"mode": choice["mode"], "tools": [as_chat_tool(each) for each in choice["tools"]]}
    return {"type": "allowed_tools", "allowed_tools": allowed}


def _read_function_name(tool: OptionReader) -> Json:
    kind = tool.text("type")
    if kind != "function":
        why = f"it is {kind[:80]}, and the only tools here are functions that your program runs."
        raise unsupported(tool.path("type"), why)
    return {"type": "function", "name": tool.text("name")}
