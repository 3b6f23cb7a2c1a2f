"""The chat page as a user sees it, by roles and names."""

import json
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import ROOT
from tests.support.library import Models, speed_setting

AXE = ROOT / "node_modules/axe-core/axe.min.js"


def conversation(*texts):
    """Messages in OpenAI's shape, the user's first."""
    roles = ["user", "assistant"]
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]


@contextmanager
def chat_context(browser, *, python=True, **options):
    """A fresh profile. Without `python` its pages stay in start-up, which costs no time."""
    options = {"service_workers": "block", "reduced_motion": "reduce", **options}
    with browser.new_context(**options) as context:
        context.set_default_timeout(90_000)
        context.add_init_script(speed_setting())  # or each empty chat would time the device
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        if not python:
            idle = {"body": "", "content_type": "text/javascript"}
            context.route("**/rwkv-web-worker.js", lambda route: route.fulfill(**idle))
        yield context


class ChatPage:
    """The page in one tab. `errors` collects its uncaught exceptions."""

    def __init__(self, page, url):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.input = page.get_by_label("Message")
        self.messages = page.locator("[data-role]")
        self.reply = page.locator("[data-role=assistant]").last
        self.turns = page.get_by_role("article")
        self.titles = page.get_by_role("navigation", name="Chats").get_by_role("link")
        self.chip = page.locator(".model-chip")
        self.comparison = page.get_by_role("article", name="Replies to compare")
        self.compared = self.comparison.locator("[data-role]")
        page.goto(url)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def go(self, name):
        """Follows a link in the sidebar, to a view or a chat."""
        self.page.get_by_role("complementary").get_by_role("link", name=name, exact=True).click()
        expect(self.page.get_by_role("heading", level=1)).to_have_text(name)

    def choose(self, item, menu="Chat options"):
        """Presses an item of a ⋯ menu."""
        self.button(menu).click()
        self.button(item, self.page.locator(":popover-open")).click()

    def wait_until_ready(self):
        self.page.locator("html[data-backend]").wait_for()
        return self

    def send(self, text):
        count = self.messages.count()
        self.input.fill(text)
        self.button("Send").click()
        expect(self.messages).to_have_count(count + 2)

    def finished_reply(self):
        """The last reply's text. The wait may include all of start-up and compiling kernels."""
        expect(self.reply).to_have_attribute("aria-busy", "false", timeout=240_000)
        return self.reply.text_content()

    def ask(self, text):
        self.send(text)
        return self.finished_reply()

    def edit(self, turn, text):
        self.button("Edit", self.turns.nth(turn)).click()
        self.page.get_by_label("Your text").fill(text)
        self.button("Ask again").click()
        expect(self.messages.nth(turn)).to_have_text(text)
        return self.finished_reply()

    def set_reply_count(self, count):
        self.page.get_by_role("combobox", name="Replies").select_option(str(count))

    def ask_for_several(self, text, count):
        """Sends a message, and returns its replies. Later messages get as many."""
        self.set_reply_count(count)
        self.input.fill(text)
        self.button("Send").click()
        expect(self.page.locator("[data-role=user]").last).to_have_text(text)
        return self.finished_comparison()

    def finished_comparison(self):
        """The texts of the replies that are compared, once all are written."""
        expect(self.button("Close the comparison")).to_be_enabled(timeout=240_000)
        return self.compared.all_text_contents()

    def pick(self, number):
        """Picks a reply of the comparison. The first has the number 1."""
        tab = self.comparison.get_by_role("tab", name=f"Reply {number}")
        if tab.count():
            tab.click()
        self.button(f"Pick reply {number}").click()
        expect(self.comparison).to_have_count(0)

    def correct(self, text):
        """Corrects the last reply to this text."""
        self.button("Correct", self.turns.last).click()
        self.page.get_by_label("Your correction").fill(text)
        self.button("Save").click()
        expect(self.turns.last).to_contain_text("Corrected")

    def usage(self):
        """The last reply's prompt tokens, and how many of them came from a stored state."""
        note = self.turns.last.locator("[data-cached-tokens]")
        return [int(note.get_attribute(f"data-{name}-tokens")) for name in ("prompt", "cached")]

    def set_number(self, name, value):
        field = self.page.get_by_role("spinbutton", name=name)
        field.fill(str(value))
        field.press("Enter")

    def attach(self, name, data):
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach a document").click()
        chooser.value.set_files({"name": name, "mimeType": "", "buffer": data})

    def import_file(self, contents, name="chats.json"):
        if not isinstance(contents, bytes):
            contents = json.dumps(contents).encode()
        with self.page.expect_file_chooser() as chooser:
            self.choose("Import chats", "Import or export chats")
        chooser.value.set_files({"name": name, "mimeType": "application/json", "buffer": contents})

    def import_chat(self, messages):
        self.import_file(messages)
        expect(self.messages.first).to_have_text(messages[0]["content"])
        self.dismiss()

    def download(self, item, menu="Chat options"):
        with self.page.expect_download() as download:
            self.choose(item, menu)
        return Path(download.value.path()).read_text(encoding="utf-8")

    def dismiss(self):
        self.button("Dismiss").click()

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def wait_until_stored(self, text):
        """Waits until a chat or a message in IndexedDB holds this text."""
        self.page.evaluate(
            """async (text) => {
              const result = (request) =>
                new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
              const database = await result(indexedDB.open("rwkv-web-chats"));
              const read = (name) => result(database.transaction(name).objectStore(name).getAll());
              for (let tries = 0; tries < 900; tries++) {
                const records = [await read("chats"), await read("messages")];
                if (JSON.stringify(records).includes(text)) return database.close();
                await new Promise((resolve) => setTimeout(resolve, 100));
              }
              throw new Error(`Never stored: ${text}`);
            }""",
            text,
        )

    def expect_accessible(self):
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text(encoding="utf-8"))
        violations = self.page.evaluate("async () => (await axe.run({preload: false})).violations")
        serious = [found for found in violations if found["impact"] in ("serious", "critical")]
        assert not [(found["id"], node["html"]) for found in serious for node in found["nodes"]]

    def expect_no_sideways_scrolling(self):
        assert not self.page.evaluate(
            """[...document.querySelectorAll("html, main, .view, .scroller")]
              .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.className)"""
        )


class AssistantsPage(ChatPage):
    """The chat together with the Assistants and Models views. It waits for the model."""

    def __init__(self, page, url):
        super().__init__(page, url)
        self.models = Models(page)
        self.picker = page.get_by_role("combobox", name="Assistant")
        self.wait_until_ready()

    def create(self, name):
        self.models.show("")
        self.choose("Assistants")
        self.page.get_by_label("Name of a new assistant").fill(name)
        self.button("Create").click()
        expect(self.chip).to_contain_text(name)

    def load(self, name, data):
        self.models.pick({name: data})
        self.models.answer("Load")
        self.models.expect_stored(name)
        self.models.expect_in_use(name)

    def add_adapter(self, name, data, alpha):
        self.models.pick({name: data}, "Add an adapter…")
        self.models.dialog.get_by_role("spinbutton").fill(str(alpha))
        self.models.answer("Apply")
        self.models.expect_stored(name)

    def add_state(self, name, data):
        self.models.pick({name: data}, "Choose a state…")
        self.models.expect_stored(name)

    def begin(self, assistant, text):
        """Starts a chat with an assistant, and returns its reply."""
        self.go("New chat")
        self.picker.select_option(label=assistant)
        return self.ask(text)
