"""Catalogue names in the JavaScript client."""

import json

import pytest

from tests.support.browser import Script
from tests.support.hub import running_hub
from tests.support.library import (
    CATALOGUE,
    Models,
    file_of,
    hub_setting,
    native_reply,
    speed_setting,
    speller,
)

# Goes before each worker's code, so that it asks the stand-ins and never a real hub.
REROUTE = """{
  const real = fetch;
  globalThis.fetch = (url, options) => {
    for (const [from, to] of %s) if (`${url}`.startsWith(from)) url = url.replace(from, to);
    return real(url, options);
  };
}"""


@pytest.mark.full
def test_a_name_loads_from_either_hub_into_the_pages_own_library(cpu_page, site):
    entry, files = CATALOGUE["g1-0.1b-q8"], [file_of(speller(seed)) for seed in range(2)]
    with running_hub() as hub:
        hub.publish(entry["repo"], {entry["path"]: files[0]})
        hub.publish_on_modelscope(entry["modelscope_repo"], {entry["path"]: files[1]})
        hubs = [["https://huggingface.co", hub.url], ["https://modelscope.cn", hub.modelscope_url]]
        folder = site.files / "rerouted"
        folder.mkdir()
        for path in site.folder.iterdir():
            if path.name.endswith("-worker.js"):
                code = REROUTE % json.dumps(hubs) + path.read_text(encoding="utf-8")
                (folder / path.name).write_text(code, encoding="utf-8")
            else:
                (folder / path.name).symlink_to(path)

        script = Script(cpu_page, site)
        script(
            """globalThis.engine = await startEngine({ baseUrl });
            globalThis.ask = async (model) => {
              await engine.load({ model });
              const messages = [{ role: "user", content: "Hello" }];
              const reply = await engine.chat.completions.create({ messages });
              return reply.choices[0].message.content;
            };""",
            baseUrl=f"{site.files_url}rerouted/",
        )
        assert script('return (await engine.inspect("g1-0.1b-q8")).fileBytes') == len(files[0])
        assert script('return ask("G1-0.1b-Q8")') == native_reply(files[0])
        # The hubs state different hashes, so the copy is replaced.
        assert script('return ask("modelscope:g1-0.1b-q8")') == native_reply(files[1])
        hub.blocked, hub.sent = True, 0
        assert (script('return ask("g1-0.1b-q8")'), hub.sent) == (native_reply(files[1]), 0)
        assert [file["source"] for file in script("return listDownloads()")] == ["g1-0.1b-q8"]

        cpu_page.context.add_init_script(hub_setting(hub) + speed_setting())
        cpu_page.route("**/rwkv-web-worker.js", lambda route: route.abort())  # the list needs none
        cpu_page.goto(f"{site.url}#/models")
        Models(cpu_page).expect_stored("RWKV-7 G1 0.1B (Q8_0)")
