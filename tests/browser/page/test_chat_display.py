"""How the page looks and is operated, and what a reply cannot make it do."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context, conversation

RICH = r"""# Roots

A *quadratic* has **two** roots &amp; costs $5 or $6, with $a_1 \ne 0$ and \(\vec{v}\):

$$
x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}
$$

\[ \begin{matrix} 1 \\[2pt] 2 \end{matrix} \]

| Sign | Roots |
| --- | ---: |
| `d > 0` | 2 |

3. Read [the notes](https://example.com/notes)
4. Check
   - [x] done

```python
def roots(a, b, c):  # A line that is much too long for a telephone's screen, so that it scrolls
    return "<none>" if b * b < 4 * a * c else 2
```
"""

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
VIEWS = ["Tune", "Completion", "Convert", "Benchmark", "Settings", "Diagnostics"]


@pytest.fixture
def chat(cpu_browser, site):
    with chat_context(cpu_browser, python=False) as context:
        chat = ChatPage(context.new_page(), site.url)
        yield chat
        assert not chat.errors


def test_markdown_tables_code_and_maths(chat):
    scripts = "performance.getEntriesByType('resource').map((entry) => entry.decodedBodySize)"
    expect(chat.input).to_be_visible()
    assert sum(chat.page.evaluate(scripts)) < 300_000  # The libraries alone are 500 kB.

    chat.import_chat(conversation("Roots?", RICH))
    reply = chat.reply
    expect(reply.get_by_role("heading")).to_have_text("Roots")
    expect(reply).to_contain_text("two roots & costs $5 or $6, with")
    expect(reply.locator("math")).to_have_count(4)
    expect(reply.locator("math[display=block] mfrac")).to_have_count(1)
    expect(reply.get_by_role("cell")).to_have_text(["d > 0", "2"])
    expect(reply.locator("ol")).to_have_attribute("start", "3")
    expect(reply.locator("ol ul li")).to_have_text("☑ done")
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://example.com/notes")
    expect(reply.locator(".hljs-keyword").first).to_have_text("def")
    chat.button("Copy code").click()
    expect(chat.button("Copied")).to_be_visible()
    assert chat.clipboard() == RICH.split("```python\n")[1].split("\n```")[0]


def test_a_reply_runs_nothing_and_fetches_nothing(chat, site):
    bait = f"{site.files_url}bait"
    asked = []
    chat.page.on("request", lambda request: asked.append(request.url))
    markup = [
        f'<img src="{bait}" onerror="window.ran = true">',
        "<script>window.ran = true</script>",
        f'<style>@import "{bait}";</style>',
        f'Text <iframe src="{bait}"></iframe> <link rel="prefetch" href="{bait}">',
        f'<svg><image href="{bait}"/></svg> <meta http-equiv="refresh" content="0;url={bait}">',
    ]
    others = [
        f"![a chart]({bait})",
        "[one](javascript:window.ran=true) [two](data:text/html,x) [three](./index.html)",
        rf"$\includegraphics{{{bait}}}$ $\href{{{bait}}}{{x}}$ $\def\a{{\a\a}}\a$ $x^2$",
        f'```html"><img src="{bait}">\n<img src="{bait}">\n```',
    ]
    deep = ">" * 20_000 + " deep"
    chat.import_chat(conversation(markup[0], deep, "More", "\n\n".join(markup + others)))
    expect(chat.reply.locator("msup")).to_have_count(1)
    for text in markup:
        expect(chat.reply).to_contain_text(text)
    expect(chat.messages.nth(1)).to_contain_text("deep")
    expect(chat.messages.locator("img, image, script, style, iframe, link, meta")).to_have_count(0)
    expect(chat.reply.get_by_role("link")).to_have_text(["[Image: a chart]"])
    assert chat.page.evaluate("window.ran") is None
    assert [url for url in asked if not url.startswith(site.url)] == []


def test_the_policy_blocks_inline_scripts_and_images_from_elsewhere(chat, site):
    blocked = chat.page.evaluate(
        """(elsewhere) => new Promise((resolve) => {
          const blocked = [];
          addEventListener("securitypolicyviolation", (event) => {
            if (blocked.push(event.effectiveDirective) === 2) resolve(blocked.sort());
          });
          setTimeout(() => resolve(blocked), 30_000);
          new Image().src = elsewhere;
          document.body.append(Object.assign(document.createElement("script"), { text: "1" }));
        })""",
        site.files_url.replace("127.0.0.1", "localhost"),  # The same server, as another origin.
    )
    assert blocked == ["img-src", "script-src-elem"]


def test_the_keyboard_and_an_input_method(chat):
    keyboard = chat.page.keyboard
    expect(chat.input).to_be_focused()
    keyboard.press("Enter")
    devtools = chat.page.context.new_cdp_session(chat.page)
    devtools.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    enter = {"key": "Enter", "code": "Enter", "windowsVirtualKeyCode": 13}
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", **enter})
    devtools.send("Input.insertText", {"text": "你"})
    chat.input.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # As Safari sends it.
    keyboard.press("Shift+Enter")
    keyboard.type("ok")
    expect(chat.input).to_have_value("你\nok")
    expect(chat.messages).to_have_count(0)

    keyboard.press("Enter")
    expect(chat.messages.first).to_have_text("你\nok")
    expect(chat.input).to_be_focused()
    keyboard.press("Escape")
    expect(chat.turns.last).to_contain_text("Stopped")
    chat.button("Regenerate").press("Enter")
    expect(chat.input).to_be_focused()
    keyboard.press("Escape")
    expect(chat.turns.last).to_contain_text("2 / 2")

    chat.button("Chat options").press("Enter")
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(chat.page.get_by_label("Name", exact=True)).to_be_focused()
    chat.expect_accessible()
    keyboard.press("Escape")
    expect(chat.button("Chat options")).to_be_focused()


def test_a_long_chat_opens_at_its_end_and_lets_the_reader_scroll_away(chat):
    chat.import_chat(conversation(*[f"Turn {number}" for number in range(60)]))
    expect(chat.reply).to_be_in_viewport()
    chat.page.get_by_role("region", name="Conversation").press("Home")
    expect(chat.messages.first).to_be_in_viewport()
    chat.button("Go to the end").click()
    expect(chat.reply).to_be_in_viewport()


@pytest.mark.parametrize(
    ("scheme", "device"),
    [pytest.param("light", {}, marks=pytest.mark.full), ("dark", PHONE)],
    ids=["light-desktop", "dark-phone"],
)
def test_every_view_fits_and_passes_axe(cpu_browser, site, scheme, device):
    with chat_context(cpu_browser, python=False, color_scheme=scheme, **device) as context:
        chat = ChatPage(context.new_page(), site.url)

        def open_menu():
            if device:
                expect(chat.page.get_by_role("complementary")).to_have_count(0)
                chat.button("Open the menu").click()
                expect(chat.button("Close the menu")).to_be_focused()

        open_menu()
        chat.expect_accessible()
        chat.import_chat(conversation("x" * 200, RICH))
        expect(chat.reply.locator("math")).to_have_count(4)
        expect(chat.reply.locator(".hljs-keyword").first).to_be_visible()
        for view in [None, *VIEWS]:
            if view:
                open_menu()
                chat.go(view)
                expect(chat.page.locator(".page")).to_be_visible()
            chat.expect_accessible()
            chat.expect_no_sideways_scrolling()


def test_language_and_theme_follow_the_browser_until_they_are_chosen(cpu_browser, site):
    with chat_context(cpu_browser, python=False, locale="zh-CN", color_scheme="dark") as context:
        page = ChatPage(context.new_page(), site.url).page
        expect(page.locator("html")).to_have_attribute("lang", "zh-CN")
        expect(page.get_by_role("button", name="发送")).to_be_visible()
        expect(page.locator("body")).to_have_css("background-color", "rgb(24, 26, 27)")
        page.get_by_role("link", name="设置").click()
        page.get_by_label("语言").select_option("en")
        page.get_by_label("Theme").select_option("light")
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_have_text("Settings")
        expect(page.locator("body")).to_have_css("background-color", "rgb(252, 252, 250)")
