"""The Benchmark view."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context


def test_the_view_measures_the_model_and_copies_the_results(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        chat = ChatPage(context.new_page(), site.url).wait_until_ready()
        chat.go("Benchmark")
        chat.button("Run the benchmark").click()
        expect(chat.page.get_by_role("heading", name="Results")).to_be_visible()
        chat.expect_accessible()
        chat.go("Settings")
        chat.go("Benchmark")
        chat.button("Copy the results").click()
        copied = chat.clipboard()
        assert not chat.errors
    rows = dict(line.split(": ", 1) for line in copied.splitlines())
    assert rows["Model"] == "Starter model" and rows["Back end"].startswith("CPU")
    assert float(rows["Writing (decode)"].split()[0].replace(",", "")) > 0
    assert rows["Weights read"].endswith("B/s") and rows["Plain memory copy"].endswith("B/s")


@pytest.mark.full
def test_on_webgpu_it_shows_and_copies_each_kernels_time(browser, site):
    with chat_context(browser) as context:
        chat = ChatPage(context.new_page(), site.url + "?backend=webgpu").wait_until_ready()
        chat.go("Benchmark")
        chat.button("Run the benchmark").click()
        table = chat.page.get_by_role("table", name="Kernels, writing one token")
        expect(table.get_by_role("rowheader", name="delta_rule")).to_be_visible(timeout=120_000)
        chat.expect_accessible()
        chat.button("Copy the results").click()
        copied = chat.clipboard()
        assert not chat.errors
    cells = [line.split("\t") for line in copied.splitlines() if line.startswith("delta_rule")]
    assert len(cells) == 2 and all(float(ms.replace(",", "")) > 0 for _, _, ms, _, _ in cells)
    assert "Timed by the GPU" in copied
