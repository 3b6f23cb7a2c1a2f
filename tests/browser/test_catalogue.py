"""Catalogue names in the JavaScript client."""

import json

from tests.support.browser import Script
from tests.support.hub import running_hub
from tests.support.library import CATALOGUE, file_of, native_reply, speller

# Goes before the worker's code, so that it asks the stand-ins and never a real hub.
REROUTE = """{
  const real = fetch;
  globalThis.fetch = (url, options) => {
    for (const [from, to] of %s) if (`${url}`.startsWith(from)) url = url.replace(from, to);
    return real(url, options);
  };
}"""


def test_a_name_loads_from_either_hub(cpu_page, site):
    entry, files = CATALOGUE["g1-0.1b-q8"], [file_of(speller(seed)) for seed in range(2)]
    with running_hub() as hub:
        hub.publish(entry["repo"], {entry["path"]: files[0]})
        hub.publish_on_modelscope(entry["modelscope_repo"], {entry["path"]: files[1]})
        hubs = [["https://huggingface.co", hub.url], ["https://modelscope.cn", hub.modelscope_url]]
        worker = site.folder / "rwkv-web-worker.js"
        code = REROUTE % json.dumps(hubs) + worker.read_text(encoding="utf-8")
        (folder := site.files / "rerouted").mkdir()
        for path in site.folder.iterdir():
            if path != worker:
                (folder / path.name).symlink_to(path)
        (folder / worker.name).write_text(code, encoding="utf-8")

        replies = Script(cpu_page, site)(
            """const engine = await createEngine({ baseUrl, model: "G1-0.1b-Q8" });
            const messages = [{ role: "user", content: "Hello" }];
            const ask = async () =>
              (await engine.chat.completions.create({ messages })).choices[0].message.content;
            const first = await ask();
            await engine.load({ model: "modelscope:g1-0.1b-q8" });
            return [first, await ask(), (await engine.inspect("g1-0.1b-q8")).fileBytes];""",
            baseUrl=f"{site.files_url}rerouted/",
        )
    assert replies == [*map(native_reply, files), len(files[0])]
