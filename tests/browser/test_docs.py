"""The manual's JavaScript samples print what it shows, with the real client and engine."""

import pytest

from tests.support.samples import manual, supply_files

SAMPLES = [sample for samples in manual("js").values() for sample in samples]

# Runs sample.js as if the page lay beside it, and ends the engines that it has started.
RUN_SAMPLE = """
    await engine.load();
    await deleteDownloads();
    const printed = [];
    const workers = [];
    const { log } = console;
    const RealWorker = Worker;
    const show = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));
    console.log = (...values) => printed.push(values.map(show).join(" "));
    globalThis.Worker = class extends RealWorker {
      constructor(...options) {
        super(...options);
        workers.push(this);
      }
    };
    const base = document.head.appendChild(document.createElement("base"));
    base.href = folder;
    try {
      await import(`${folder}sample.js`);
    } finally {
      base.remove();
      console.log = log;
      globalThis.Worker = RealWorker;
      for (const worker of workers) worker.terminate();
    }
    return printed.join("\\n");
"""


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.page}:{sample.line}")
def test_a_sample_prints_what_the_manual_shows(cpu_client, site, tmp_path, sample):
    supply_files(sample.code, tmp_path)
    # A sample may lie inside the built site, or beside it.
    (tmp_path / "rwkv").mkdir()
    for name in ("rwkv-web.js", "rwkv/rwkv-web.js"):
        (tmp_path / name).write_text(f'export * from "{site.url}rwkv-web.js";')
    (tmp_path / "sample.js").write_text(sample.code, "utf-8")
    printed = cpu_client(RUN_SAMPLE, folder=site.publish(tmp_path) + "/")
    sample.check_output(printed)
