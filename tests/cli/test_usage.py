"""Help, and arguments that are refused before any work."""

import pytest

from rwkv_web.cli import COMMANDS

pytestmark = pytest.mark.quick

NOT_UTF8 = "你好".encode("gbk").decode(errors="surrogateescape")  # as it arrives in sys.argv


def test_help_lists_every_command(rwkv_web):
    outcome = rwkv_web("--help")
    assert outcome.code == 0
    assert all(command in outcome.out for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(rwkv_web, command):
    outcome = rwkv_web(command, "--help")
    assert outcome.code == 0
    assert f"\n  rwkv-web {command}" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["launch"], "invalid choice"),
        (["build"], "DIR"),
        (["build", ""], "empty"),
        (["serve", "--port", "70000"], "0 to 65535"),
        (["serve", "--port", "http"], "0 to 65535"),
        (["serve", "--quant", "int3"], "invalid choice"),
        (["serve", "--mod", "x"], "unrecognized"),
        (["serve", "--lora-alpha", "8"], "after the --lora"),
        (["serve", "--lora", "x", "--lora-alpha", "nan"], "finite"),
        (["serve", "--lora", "x", "--lora-alpha", "8", "--lora-alpha", "9"], "once"),
        (["chat", "--system", NOT_UTF8], "not UTF-8"),
        (["build", "site", "--title", NOT_UTF8], "not UTF-8"),
        (["serve", "--system", NOT_UTF8], "not UTF-8"),
        (["tune", "data", "-o", "out.pth", "--try", NOT_UTF8], "not UTF-8"),
    ],
)
def test_misuse_exits_with_2_and_names_the_cause(rwkv_web, arguments, cause):
    outcome = rwkv_web(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
