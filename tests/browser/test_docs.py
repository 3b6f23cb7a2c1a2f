"""The manual's JavaScript samples run, as modules in a folder with the files that they name."""

import pytest

from tests.support.samples import manual, supply_files

SAMPLES = [sample for samples in manual("js").values() for sample in samples]

# Starting Python takes seconds, so here a new engine is the shared one with another model.
CLIENT = """
export const { RwkvError, listDownloads, deleteDownloads } = globalThis;
export const startEngine = async () => ({ __proto__: engine, dispose: engine.unload });
export const createEngine = async (options) => engine.load(options).then(startEngine);
"""


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.page}:{sample.line}")
def test_a_sample_runs(cpu_client, site, tmp_path, sample):
    supply_files(sample.code, tmp_path)
    (tmp_path / "rwkv").mkdir()
    for name in ("rwkv-web.js", "rwkv/rwkv-web.js"):
        (tmp_path / name).write_text(CLIENT)
    (tmp_path / "sample.js").write_text(sample.code, "utf-8")
    cpu_client(
        """await engine.load();
        const shared = { createEngine, startEngine };
        Object.assign(globalThis, await import(`${folder}rwkv-web.js`));
        const base = document.head.appendChild(document.createElement("base"));
        base.href = folder;
        await import(`${folder}sample.js`).finally(() => {
          base.remove();
          Object.assign(globalThis, shared);
        });""",
        folder=site.publish(tmp_path) + "/",
    )
