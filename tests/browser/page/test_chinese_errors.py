"""The Chinese page gives the facts of the engine's own errors in Chinese."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.adapters import random_state
from tests.support.chat import chat_context
from tests.support.library import Models, file_of, speller

MODEL = file_of(speller())
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.fixture(scope="module")
def models(cpu_browser, site):
    with chat_context(cpu_browser, locale="zh-CN") as context:
        yield Models(context.new_page()).visit(site.url)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("page.pth", b"<!doctype html>", "page.pth 是一个网页"),
        ("pointer.pth", POINTER, "pointer.pth 只是 git-lfs 指针"),
        ("short.st", MODEL[:-100], "short.st 不完整"),
        ("other.st", file_of({"conv.bias": speller()["ln_out.bias"]}), "other.st 不是.*conv.bias"),
    ],
    ids=["web-page", "lfs-pointer", "cut-off", "not-rwkv"],
)
def test_a_file_that_is_no_model(models, name, data, expected):
    models.pick({name: data}, "选择文件…")
    alert = models.dialog.get_by_role("alert")
    expect(alert).to_have_text(re.compile(f"^{expected}"))
    expect(alert).not_to_contain_text("详情")
    models.page.keyboard.press("Escape")


def test_a_state_for_another_model(models):
    models.pick({"state.st": file_of(random_state(), "f32")}, "选择状态…")
    expect(models.dialog.get_by_role("alert")).to_contain_text("是为另一个模型制作的")
    models.page.keyboard.press("Escape")


def test_a_bad_row_of_tuning_data_has_its_line_and_its_key(models):
    row = {"query": "Hello!", "response": "Ahoy!"}
    lines = [json.dumps(row), "", json.dumps(row | {"images": ["a.png"]})]
    models.show("tune")
    with models.page.expect_file_chooser() as chooser:
        models.page.get_by_role("button", name="选择文件").first.click()
    data = "\n".join(lines).encode()
    chooser.value.set_files({"name": "rows.jsonl", "mimeType": "", "buffer": data})
    expect(models.alert).to_contain_text("rows.jsonl 第 3 行的 images 字段有误")
