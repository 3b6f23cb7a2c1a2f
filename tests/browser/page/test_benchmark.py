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
    assert rows["Model"] == "starter.safetensors" and rows["Back end"].startswith("CPU")
    assert float(rows["Writing (decode)"].split()[0].replace(",", "")) > 0
    assert rows["Weights read"].endswith("B/s") and rows["Plain memory copy"].endswith("B/s")
