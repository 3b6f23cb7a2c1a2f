"""Documents attached to a message. The starter's tokens are bytes, so sizes can be worked out."""

import re

import pytest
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
PASTE = """(field, clipboardData) => field.dispatchEvent(
  new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }))"""


class DocumentsPage(ChatPage):
    def __init__(self, page, url):
        super().__init__(page, url)
        self.chips = page.locator(".composer").get_by_role("listitem")
        self.wait_until_ready()

    def attach(self, name, data):
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach a document").click()
        chooser.value.set_files({"name": name, "mimeType": "", "buffer": data})

    def unread(self):
        """The last reply's prompt tokens that did not come from a stored state."""
        prompt, cached = self.usage()
        return prompt - cached


@pytest.fixture(scope="module")
def shared(cpu_browser, site):
    with chat_context(cpu_browser) as context:
        yield DocumentsPage(context.new_page(), site.url)


@pytest.fixture
def chat(shared):
    shared.go("New chat")
    yield shared
    assert not shared.errors


def printed(page, html):
    other = page.context.new_page()
    other.set_content(html)
    data = other.pdf()
    other.close()
    return data


def test_a_document_is_read_once_for_questions_edits_and_a_reload(chat):
    chat.attach("Notes.TXT", NOTES.replace("\n", "\r\n").encode("utf-8-sig"))
    size = len(NOTES.strip())
    expect(chat.chips).to_have_text(re.compile(rf"Notes.TXT {size:,} tokens · about \d"))
    expect(chat.page.get_by_text("only in part")).to_be_visible()
    chat.expect_accessible()
    chat.page.reload()
    expect(chat.chips).to_have_count(1)

    chat.ask("Hello")
    assert chat.usage() == [len(f"User: Notes.TXT:\n{NOTES}\nAssistant: OK.\n\n") + 23, 0]
    expect(chat.chips).to_have_count(0)
    expect(chat.turns.first).to_contain_text(f"Notes.TXT {size:,} tokens")
    chat.page.reload()
    chat.edit(0, "My name is Ada.")
    assert chat.unread() == len("Assistant: OK.\n\nUser: My name is Ada.\n\nAssistant:")
    chat.page.reload()
    expect(chat.messages).to_have_count(2)
    chat.ask("What is my name?")
    assert chat.unread() < 200

    exported = chat.download("Export as JSON")
    chat.choose("Delete")
    chat.import_file(exported.encode())
    expect(chat.turns.first).to_contain_text("Notes.TXT")
    chat.ask("Hello")
    assert chat.usage()[0] > size


def test_reading_shows_its_progress_and_can_be_stopped(chat):
    Models(chat.page).drop("long.md", b"word " * 190_000)
    expect(chat.chips).to_contain_text("949,999 tokens")
    chat.send("Hello")
    expect(chat.turns.last).to_contain_text(re.compile(r"Reading… [\d,]+ of 950,0\d\d tokens"))
    expect(chat.turns.last.get_by_role("progressbar")).to_be_visible()
    chat.button("Stop").click()
    expect(chat.turns.last).to_contain_text("Stopped")
    chat.go("New chat")
    assert chat.ask("Hello") == "Hello! What is your name?"


def test_what_cannot_be_read_is_told_why(chat):
    for name, data, cause in [
        ("gbk.txt", "你好世界".encode("gbk"), "may be GBK"),
        ("wide.txt", "Hello".encode("utf-16"), "UTF-16"),
        ("a.docx", b"PK\3\4\0\0", "neither plain text nor a PDF"),
        ("blank.md", b" \r\n", "It is empty"),
        ("huge.txt", b"a" * 1_000_001, "1,000,000 characters"),
        ("scan.pdf", printed(chat.page, "<hr>"), "probably a scan"),
        ("cut.pdf", b"%PDF-1.4 and no more", "damaged"),
    ]:
        chat.attach(name, data)
        expect(chat.page.get_by_text(f"{name} was not attached")).to_contain_text(cause)
    expect(chat.chips).to_have_count(0)
    chat.page.reload()


def test_pdfs_are_read_by_a_reader_that_is_fetched_once_and_kept(cpu_page, built_site, host):  # noqa: F811
    host.folder = built_site
    chat = DocumentsPage(cpu_page, host.url)
    wait_until_installed(cpu_page)
    assert not cpu_page.evaluate("caches.match('pdf/reader.js').then(Boolean)")
    pages = printed(cpu_page, '<p>One page.<p style="break-before: page">And another.')
    for _ in ("online", "offline"):
        chat.input.evaluate(PASTE, carrying(cpu_page, "two.pdf", pages))
        expect(chat.chips).to_contain_text(f"{len('One page. And another.')} tokens")
        chat.attach("中文.PDF", CHINESE_PDF)
        expect(chat.chips.last).to_contain_text("6 tokens")
        chat.ask("Hello")
        assert '"text": "你好"' in chat.download("Export as JSON")
        chat.go("New chat")
        go_offline(host, cpu_page)
        cpu_page.reload()
