"""The pages in examples/, laid out as its README says."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import ROOT

EXAMPLES = ROOT / "examples"
# A model that makes three calls, and then repeats their results.
SCRIPTED_CLIENT = {
    "content_type": "text/javascript",
    "body": """
        const tool_calls = [
          ["price", { fruit: "<b>" }],
          ["calculate", { a: 1, op: "/", b: 0 }],
          ["price", { fruit: "Pear" }],
        ].map(([name, all], id) => ({ id, function: { name, arguments: JSON.stringify(all) } }));
        async function create({ messages }) {
          const content = messages.slice(2).map((result) => result.content).join(" ");
          return { choices: [{ message: content ? { content } : { tool_calls } }] };
        }
        export const createEngine = async () => ({ chat: { completions: { create } } });""",
}


@pytest.fixture
def open_example(cpu_page, site, tmp_path):
    (tmp_path / "rwkv").symlink_to(site.folder)
    errors = []
    cpu_page.on("pageerror", lambda error: errors.append(error))

    def open_(name):
        shutil.copy(EXAMPLES / name, tmp_path)
        cpu_page.goto(f"{site.publish(tmp_path)}/{name}")
        return cpu_page

    yield open_
    assert errors == []


def test_the_chat_remembers_and_shows_markup_as_text(open_example):
    page = open_example("chat.html")
    for message in ["My name is Ada.", "What is my name?", "<b>Hello</b>"]:
        expect(page.get_by_role("button")).to_be_enabled()
        page.get_by_label("Message").fill(message)
        page.get_by_role("button").click()
    expect(page.locator("p").nth(3)).to_have_text("Your name is Ada.")
    expect(page.locator("p").nth(4)).to_have_text("<b>Hello</b>")


@pytest.mark.full  # by default, the manual's sample of JSON stands for it
def test_extraction_meets_its_schema(open_example):
    page = open_example("extraction.html")
    page.get_by_role("button").click()
    expect(page.get_by_role("status")).not_to_be_empty()
    person = json.loads(page.get_by_role("status").inner_text())
    assert list(person) == ["name", "age", "field"] and len(person["name"]) <= 40
    assert person["age"] in range(131) and person["field"] in ("arts", "science", "trade", "other")


@pytest.mark.full  # by default, the manual's sample of tools stands for it
def test_the_agent_calls_a_tool_and_then_answers(open_example):
    page = open_example("agent.html")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator(".tool").first).to_have_text(re.compile(r"^(price|calculate)\(\{"))
    expect(page.get_by_role("button", name="Ask")).to_be_enabled()
    expect(page.get_by_role("log").locator("p").last).to_have_class("")


def test_the_agent_shows_each_tools_error_and_tells_the_model(open_example, cpu_page):
    cpu_page.route("**/rwkv-web.js", lambda route: route.fulfill(**SCRIPTED_CLIENT))
    page = open_example("agent.html")
    page.get_by_role("button", name="Ask").click()
    errors = [
        "Error: We sell no <b>, only apple, pear, melon.",
        "Error: Nothing can be divided by zero.",
    ]
    expect(page.locator(".error")).to_have_text(errors)
    expect(page.locator("p").last).to_have_text(" ".join([*errors, "0.55"]))


@pytest.mark.parametrize("name", ["agent.html", "chat.html", "extraction.html", "python.html"])
def test_a_page_says_why_it_cannot_start(open_example, cpu_page, name):
    for needed in ("**/rwkv-web-worker.js", "**/pyodide.asm.mjs"):
        cpu_page.context.route(needed, lambda route: route.abort())
    expect(open_example(name).get_by_text("could not start")).to_be_visible()


@pytest.mark.full  # by default, the manual's micropip sample stands for it
def test_python_runs_in_a_bare_pyodide_page(open_example):
    page = open_example("python.html")
    page.get_by_role("button").click()
    expect(page.get_by_role("button")).to_be_enabled()
    reply, *likeliest = page.get_by_role("log").inner_text().splitlines()
    assert reply == "Nice to meet you, Ada."
    assert len(likeliest) == 3 and likeliest[0].startswith("'H': ")
