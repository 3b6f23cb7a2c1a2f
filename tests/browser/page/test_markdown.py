"""Rendering never changes or drops what the model wrote. The lexer has unit tests of its own."""
# ruff: noqa: RUF001

import random
import re

import pytest
from playwright.sync_api import expect

from tests.support.chat import ChatPage, chat_context, conversation

# What a reader sees, with a space around each block and formula. KaTeX hides a copy of its TeX.
SHOWN = """(replies) => replies.map(function shown(node) {
  if (!node.tagName) return node.textContent;
  if (node.matches(".katex-mathml")) return "";
  const text = [...node.childNodes].map(shown).join("");
  if (node.matches("ol > li")) return ` ${node.value} ${text} `;
  return node.matches("p, li, th, td, br, h2, h3, div, .katex") ? ` ${text} ` : text;
})"""


@pytest.fixture(scope="module")
def show(cpu_browser, site):
    """Shows each text as a reply, on a phone's screen, and gives the replies."""
    viewport = {"width": 360, "height": 700}
    with chat_context(cpu_browser, python=False, viewport=viewport) as context:
        chat = ChatPage(context.new_page(), site.url)

        def show(*texts):
            chat.button("Open the menu").click()
            question = f"Question {random.random()}"
            turns = [part for text in (*texts, "$x$") for part in (question, text)]
            chat.import_chat(conversation(*turns))
            expect(chat.reply.locator("math")).to_have_count(1)
            chat.expect_no_sideways_scrolling()
            return chat.page.locator("[data-role=assistant]")

        yield show
        assert not chat.errors


def test_tables_and_formulas_scroll_by_themselves(show):
    words = r"\text{a numerator that is a good deal wider than any telephone's screen}"
    table = "| 茶名 | 泡法 | 说明 |\n|-|-|-|\n| 西湖龙井茶 | 八十度的水 | " + "清香持久" * 12 + " |"
    reply = show(f"Then $\\frac{{{words}}}{{2}}$ holds.\n\n{table}").first
    assert reply.get_by_role("cell").first.bounding_box()["width"] > 5 * 14
    expect(reply.locator(".inline-formula")).to_have_attribute("tabindex", "0")


def random_reply(draw):
    """Prose and tables, with marks that are whole, broken or not meant as marks at all."""

    def word():
        return draw.choice([str(draw.randrange(1, 999)), "tea", "x", "Y", "茶", "喝水", "я"])

    def phrase():
        a, b, c = word(), word(), word()
        first, second = draw.randrange(1, 99), draw.randrange(1, 99)
        return draw.choice([
            a, f"{a}，{b}。", f"{first}~{second}{draw.choice('天m')}", f"{first}*{second}",
            f"**{a}：**{b}", f"*{a}*", f"~~{a}~~", f"_{a}", f"`{a}|{b}`", f"({a}",
            f"${a}$", f"$ {a} = {b} $", f"${a}|{b}$", f"${first}% {b}$", f"${first}", f"\\({a}\\)",
            f"{a}[{b}]({c})", f"![{a}]({b})", f"[{a}][{b}]", f"<{a}>", f"<!-- {a} -->",
            f"{a} | {b}", f"{a} & {b};", f"https://example.com/{a}，{b}", f"{a}\\{b}",
        ])  # fmt: skip

    def line():
        return " ".join(phrase() for _ in range(draw.randint(1, 4)))

    def row(cells):
        return "| " + " | ".join(phrase() for _ in range(cells)) + " |"

    def table():
        columns = draw.randint(1, 3)
        rows = [row(draw.randint(1, columns + 2)) for _ in range(2)]
        return "\n".join([row(columns), "|" + "---|" * columns, *rows])

    def numbered():
        return "\n".join(f"{draw.randrange(1, 30)}. {line()}" for _ in range(2))

    def marked():
        return draw.choice(["# ", "> ", "- ", f"[{word()}]: ", f"[^{word()}]: "]) + line()

    blocks = draw.choices([line, table, table, numbered, marked], k=3)
    return "\n\n".join(block() for block in blocks)


def test_every_number_and_letter_is_shown_in_its_order(show):
    draw = random.Random(0)
    texts = [random_reply(draw) for _ in range(200)]
    for text, shown in zip(texts, show(*texts).evaluate_all(SHOWN)[:-1], strict=True):
        assert re.findall(r"[^\W_]", shown) == re.findall(r"[^\W_]", text), text
        assert len(re.findall(r"\d[~*∗]\d", shown)) == len(re.findall(r"\d[~*]\d", text)), text
