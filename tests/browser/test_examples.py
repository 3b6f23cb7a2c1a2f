"""The pages in examples/, laid out as its README says."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import ROOT

EXAMPLES = ROOT / "examples"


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


def test_the_chat_is_short_and_remembers(open_example):
    assert len((EXAMPLES / "chat.html").read_text("utf-8").splitlines()) < 30
    page = open_example("chat.html")
    for message in ["My name is Ada.", "What is my name?", "<b>Hello</b>"]:
        expect(page.get_by_role("button")).to_be_enabled()
        page.get_by_label("Message").fill(message)
        page.get_by_role("button").click()
    expect(page.locator("p").nth(3)).to_have_text("Your name is Ada.")
    expect(page.locator("p").nth(4)).to_have_text("<b>Hello</b>")


def test_extraction_meets_its_schema(open_example):
    page = open_example("extraction.html")
    page.get_by_role("button").click()
    expect(page.get_by_role("status")).not_to_be_empty()
    person = json.loads(page.get_by_role("status").inner_text())
    assert list(person) == ["name", "age", "field"] and len(person["name"]) <= 40
    assert person["age"] in range(131) and person["field"] in ("arts", "science", "trade", "other")


def test_python_runs_in_a_bare_pyodide_page(open_example):
    page = open_example("python.html")
    page.get_by_role("button").click()
    expect(page.get_by_role("button")).to_be_enabled()
    reply, *likeliest = page.get_by_role("log").inner_text().splitlines()
    assert reply == "Nice to meet you, Ada."
    assert len(likeliest) == 3 and likeliest[0].startswith("'H': ")
