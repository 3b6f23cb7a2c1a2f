"""The Tune view as a user works it."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.chat import AssistantsPage

SLOW = 400_000  # milliseconds, for a software adapter on a busy machine
ENDLESS = 100_000  # steps, for a run that the test will stop


class TunePage(AssistantsPage):
    """The page with its Tune view. It waits for the model."""

    def __init__(self, page, url):
        super().__init__(page, url)
        self.start = page.get_by_role("region", name="Starts from")
        self.examples = page.get_by_role("region", name="Examples")
        self.training = page.get_by_role("region", name="Training")
        self.result = page.get_by_role("region", name="Result")
        self.status = page.locator(".run-status")

    def choose_examples(self, paths, button="Choose files…"):
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(paths)

    def teach(self, reply, name="reply.jsonl", button="Choose files…"):
        """Chooses one example: this reply to "Hello"."""
        row = json.dumps({"query": "Hello", "response": reply})
        self.choose_examples({"name": name, "mimeType": "", "buffer": row.encode()}, button)
        expect(self.examples.locator("mark")).to_contain_text(reply)

    def begin_run(self, steps):
        self.set_number(re.compile("^Steps"), steps)
        expect(self.training).to_contain_text(f"{steps:,} steps of")
        self.button("Start tuning").click()

    def run(self, steps):
        self.begin_run(steps)
        self.expect_finished(steps)

    def stop(self):
        """Stops the run after a step or more, and returns how many it made."""
        expect(self.status).to_contain_text("left")
        self.button("Stop").click()
        expect(self.status).to_contain_text("Stopped")
        return int(re.search(r"Step (\d+)", self.status.inner_text())[1])

    def go_on(self, steps):
        self.set_number(re.compile("^Steps"), steps)
        self.button("Go on").click()
        self.expect_finished(steps)

    def expect_finished(self, steps):
        expect(self.status).to_have_text(f"Step {steps} of {steps} · Finished", timeout=SLOW)

    def compare(self, prompt=None, before="Base model"):
        if prompt:
            self.result.get_by_label("Prompt").fill(prompt)
        self.button("Compare").click()
        sides = [self.page.get_by_label(name) for name in (before, "Tuned model")]
        expect(sides[1]).to_have_attribute("aria-busy", "false", timeout=SLOW)
        return [side.inner_text() for side in sides]

    def downloaded(self, button="Download"):
        with self.page.expect_download() as download:
            self.button(button).click()
        return Path(download.value.path()).read_bytes()

    def use_in_chat(self):
        self.button("Use in chat").click()
        expect(self.input).to_be_visible()
        self.dismiss()
