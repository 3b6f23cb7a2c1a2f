"""Documents attached to a message. The starter's tokens are bytes, so sizes can be worked out."""

import base64
import io
import json
import re

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from playwright.sync_api import expect

from tests.browser.page.test_offline import go_offline, host, wait_until_installed  # noqa: F401
from tests.support.chat import ChatPage, chat_context
from tests.support.library import Models, carrying

NOTES = "".join(f"Line {number} of the notes.\n" for number in range(200))
# Its font is not embedded, so the text can only be had through a character map.
CHINESE_PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type0/BaseFont/STSong-Light/Encoding/GBK-EUC-H
/DescendantFonts[<</Type/Font/Subtype/CIDFontType0/BaseFont/STSong-Light
/FontDescriptor<</Type/FontDescriptor/FontName/STSong-Light/Flags 4>>
/CIDSystemInfo<</Registry(Adobe)/Ordering(GB1)/Supplement 2>>>>]>>>>>>>> endobj
4 0 obj <</Length 38>> stream
BT /F 12 Tf 20 100 Td <C4E3BAC3> Tj ET
endstream endobj
trailer <</Root 1 0 R>>
"""
CHINESE = "用户一人写长文。门西有胶。"
# Code points that Noto Sans CJK SC draws with the glyphs of those characters.
LOOK_ALIKES = dict(
    zip("\u2f64\u2f3e\u2f00\u2f08\u2ed3\u2f42\u2ed4\u2ec4\u3b35", "用户一人长文门西胶", strict=True)
)
TWO_PAGES = '<p>One page.<p style="break-before: page">And another.'
REMOVE_STREAM_ITERATOR = """
  delete ReadableStream.prototype[Symbol.asyncIterator];
  delete ReadableStream.prototype.values;"""
PASTE = """(field, clipboardData) => field.dispatchEvent(
  new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }))"""


class DocumentsPage(ChatPage):
    def __init__(self, page, url):
        super().__init__(page, url)
        self.chips = page.locator(".composer").get_by_role("listitem")

    def uncached_tokens(self):
        """The last reply's prompt tokens that did not come from a stored state."""
        prompt, cached = self.usage()
        return prompt - cached


@pytest.fixture(scope="module")
def shared(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        yield DocumentsPage(context.new_page(), site.url).wait_until_ready()


@pytest.fixture
def chat(shared):
    shared.go("New chat")
    yield shared
    assert not shared.errors


def printed(page, html):
    """The PDF that Chromium prints from this HTML."""
    other = page.context.new_page()
    other.set_content(html)
    other.evaluate("document.fonts.ready")
    data = other.pdf()
    other.close()
    return data


def in_a_chinese_font(text):
    """HTML with the text in a font that gives each of `LOOK_ALIKES` its character's glyph."""
    glyph_of = {character: f"uni{ord(character):X}" for character in text}
    names = [".notdef", *glyph_of.values()]
    glyph_of |= {other: glyph_of[character] for other, character in LOOK_ALIKES.items()}
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((0, 800))
    pen.lineTo((800, 0))
    pen.closePath()

    font = FontBuilder(unitsPerEm=1000)
    font.setupGlyphOrder(names)
    font.setupCharacterMap({ord(character): name for character, name in glyph_of.items()})
    font.setupGlyf(dict.fromkeys(names, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Chinese", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    file = io.BytesIO()
    font.save(file)
    source = f"url(data:font/ttf;base64,{base64.b64encode(file.getvalue()).decode()})"
    face = f"@font-face {{ font-family: Chinese; src: {source} }}"
    return f'<style>{face}</style><p style="font-family: Chinese">{text}'


def test_a_document_is_read_once_for_questions_edits_and_a_reload(chat):
    chat.attach("Notes.TXT", NOTES.replace("\n", "\r\n").encode("utf-8-sig"))
    size = len(NOTES.strip())
    expect(chat.chips).to_have_text(re.compile(rf"Notes.TXT {size:,} tokens · about \d"))
    expect(chat.page.get_by_text("only in part")).to_be_visible()
    chat.expect_accessible()

    chat.ask("Hello")
    assert chat.usage() == [len(f"User: Notes.TXT:\n{NOTES}\nAssistant: OK.\n\n") + 23, 0]
    expect(chat.chips).to_have_count(0)
    expect(chat.turns.first).to_contain_text(f"Notes.TXT {size:,} tokens")
    chat.page.reload()
    chat.edit(0, "My name is Ada.")
    assert chat.uncached_tokens() == len("Assistant: OK.\n\nUser: My name is Ada.\n\nAssistant:")
    chat.ask("What is my name?")
    assert chat.uncached_tokens() < 200

    exported = chat.download("Export as JSON")
    chat.choose("Delete")
    chat.import_file(exported.encode())
    expect(chat.turns.first).to_contain_text("Notes.TXT")
    chat.ask("Hello")
    assert chat.usage()[0] > size


def send_long_document(chat):
    Models(chat.page).drop("long.md", b"word " * 190_000)
    expect(chat.chips).to_contain_text("949,999 tokens")
    chat.send("Hello")


def test_reading_shows_its_progress_and_goes_on_from_a_stop(chat):
    def stop_after(tokens):
        """Stops once this many are read. Returns the first count that the page has shown."""
        progress = chat.turns.last.get_by_role("progressbar").element_handle()
        first = progress.evaluate("(bar) => bar.value")
        chat.page.wait_for_function("([bar, n]) => bar.value >= n", arg=[progress, tokens])
        chat.button("Stop").click()
        expect(chat.turns.last).to_contain_text("Stopped")
        return first

    send_long_document(chat)
    expect(chat.turns.last).to_contain_text(re.compile(r"Reading… [\d,]+ of 950,0\d\d tokens"))
    stop_after(10_000)
    chat.button("Continue").click()
    assert stop_after(0) > 8_000
    chat.page.reload()
    chat.button("Continue").click()
    assert stop_after(0) > 8_000
    chat.go("New chat")
    assert chat.ask("Hello") == "Hello! What is your name?"


def test_a_long_reading_is_stored_as_it_goes_in_case_the_tab_closes(chat):
    def wait_until_read(tokens):
        chat.page.wait_for_function("([bar, n]) => bar.value >= n", arg=[progress, tokens])

    send_long_document(chat)
    progress = chat.turns.last.get_by_role("progressbar").element_handle()
    wait_until_read(10_000)
    chat.page.evaluate(
        """() => {
          const now = performance.now.bind(performance);
          performance.now = () => now() + 11_000;
        }"""
    )
    wait_until_read(progress.evaluate("(bar) => bar.value") + 10_000)

    chat.page.reload()
    chat.button("Continue").click()
    assert chat.turns.last.get_by_role("progressbar").evaluate("(bar) => bar.value") > 8_000


def sent_documents(chat):
    """Sends the attached documents, and returns their texts."""
    expect(chat.page.get_by_text("opening…")).to_have_count(0)
    chat.send("Hello")
    question = json.loads(chat.download("Export as JSON"))["chats"][0]["messages"][0]
    return [document["text"] for document in question["documents"]]


@pytest.fixture
def reader(cpu_browser, site):
    """The page without a model, which extracting a file's text does not need."""
    with chat_context(cpu_browser, python=False) as context:
        yield DocumentsPage(context.new_page(), site.url)


def change_pdf_worker(page, script):
    """Runs a script in pdf.js's worker before the worker's own code."""
    page.context.route(
        "**/pdf/worker.js",
        lambda route: route.fulfill(
            body=f"{script}\n{route.fetch().text()}", content_type="text/javascript"
        ),
    )


def test_pdfs_are_read_where_streams_are_not_iterable_as_in_safari(reader):
    reader.page.evaluate(REMOVE_STREAM_ITERATOR)
    change_pdf_worker(reader.page, REMOVE_STREAM_ITERATOR)
    reader.input.evaluate(PASTE, carrying(reader.page, "two.pdf", printed(reader.page, TWO_PAGES)))
    reader.attach("中文.PDF", CHINESE_PDF)
    expect(reader.chips).to_have_count(2)
    assert sorted(sent_documents(reader)) == ["One page.\nAnd another.", "你好"]


def test_a_chinese_pdf_that_chromium_printed_gives_characters_and_no_radicals(reader, site):
    pdf = printed(reader.page, in_a_chinese_font(CHINESE))
    raw_text = reader.page.evaluate(
        "async ([url, bytes]) => (await import(url)).readPdfText(new Uint8Array(bytes), 99)",
        [f"{site.url}pdf/reader.js", list(pdf)],
    )
    assert set(LOOK_ALIKES) <= set(raw_text)  # or there would be nothing to mend
    reader.attach("打印.pdf", pdf)
    expect(reader.chips).to_have_count(1)
    assert sent_documents(reader) == [CHINESE]


def test_a_pdf_is_called_damaged_only_if_it_is(reader):
    def expect_refusal(name, data, cause):
        reader.attach(name, data)
        expect(reader.page.get_by_text(f"{name} was not attached")).to_contain_text(cause)

    expect_refusal("scan.pdf", printed(reader.page, "<hr>"), "probably a scan")
    expect_refusal("cut.pdf", b"%PDF-1.4 and no more", "damaged")
    reader.page.evaluate("delete ReadableStream.prototype.getReader")
    expect_refusal("good.pdf", CHINESE_PDF, "The PDF reader failed")
    expect(reader.chips).to_have_count(0)


def test_the_pdf_reader_is_fetched_on_first_use_and_then_works_offline(cpu_page, built_site, host):  # noqa: F811
    host.folder = built_site
    chat = DocumentsPage(cpu_page, host.url)
    wait_until_installed(cpu_page)
    assert not cpu_page.evaluate("caches.match('pdf/reader.js').then(Boolean)")
    chat.attach("online.pdf", CHINESE_PDF)
    expect(chat.chips).to_contain_text("online.pdf 6 tokens")

    go_offline(host, cpu_page)
    cpu_page.reload()
    chat.attach("offline.pdf", CHINESE_PDF)
    expect(chat.chips).to_have_count(2)
    assert sent_documents(chat) == ["你好", "你好"]
