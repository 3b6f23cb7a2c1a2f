"""Trainers' files and hostile nesting in Pyodide, through the JavaScript client."""

import json
import struct
import zipfile

import numpy as np
import pytest

from tests.support.adapters import keyed, merged, pissa_files, random_pairs, save_peft
from tests.support.oracle import official_logits, relative_error
from tests.support.weights import random_weights, save_pth, save_safetensors

TOKENS = [3, 141, 59, 26, 5]
BASE = random_weights("7", vocab=256)
PAIRS = random_pairs(BASE)
DEEP = "[" * 20_000 + "]" * 20_000


@pytest.mark.parametrize("backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.full)])
def test_unmerged_pairs_pissa_and_added_tokens(backend, client, site, tmp_path):
    base = merged(BASE, PAIRS, 8)
    file, _, with_pissa = pissa_files(base, tmp_path / "run")
    longer = random_weights("7", vocab=300)
    tables = {name: longer[name] for name in ("emb.weight", "head.weight")}
    model = BASE | keyed(PAIRS) | {"vit.proj.weight": np.ones((2, 2))}
    found = client(
        """
        const logits = async () => Array.from(await engine.logits(tokens));
        const refusal = await engine.load({ model, backend }).catch((error) => error);
        const { needsLoraAlpha } = await engine.inspect(model);
        await engine.load({ model, backend, loraAlpha: 8 });
        const results = [await logits()];
        for (const source of [pissa, tables]) {
          await engine.setLora([{ source }]);
          results.push(await logits());
        }
        const { code, message } = refusal;
        return { results, needsLoraAlpha, refusal: [code, message], ...engine.info };
        """,
        backend=backend,
        tokens=TOKENS,
        model=site.publish(save_pth(model, tmp_path / "final.pth", "f32")),
        pissa=f"{site.publish(file.parent).rstrip('/')}/{file.name}",
        tables=site.publish(save_pth(tables, tmp_path / "tokens.pth", "f32")),
    )
    for logits, weights in zip(found["results"], [base, with_pissa, base | tables], strict=True):
        assert relative_error(logits, official_logits(weights, TOKENS)[-1]) < 1e-4
    assert found["needsLoraAlpha"] and found["vocab"] == 300
    assert found["refusal"][0] == "lora-alpha" and "`loraAlpha`" in found["refusal"][1]
    assert ["vit.proj.weight" in warning for warning in found["warnings"]] == [True]


def test_deep_nesting_in_any_file_is_refused_and_python_lives(client, site, tmp_path):
    def written(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return site.publish(tmp_path / name)

    def with_metadata(key):
        return site.publish(save_safetensors(BASE, tmp_path / f"{key}.st", metadata={key: DEEP}))

    def pickled(name, content):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("archive/data.pkl", b"\x80\x02" + content + b".")
        return site.publish(tmp_path / name)

    table, count = '{"a":' + DEEP + "}", 100_000
    model = site.publish(save_pth(BASE, tmp_path / "model.pth"))
    weights = save_peft(tmp_path / "peft", PAIRS, {}) / "adapter_model.safetensors"
    pattern = json.dumps({"alpha_pattern": {"(" * 400 + ")" * 400: 1, "(" * 20_000: 1}})
    loads = [
        {"model": written("header.st", struct.pack("<Q", len(table)) + table.encode())},
        {"model": with_metadata("rwkv_web.saved_model")},
        {"model": with_metadata("rwkv_web.defaults")},
        {"model": [model, written("config.json", table)]},
        {"model": [model, written("model.index.json", table.encode("utf-16"))]},
        {"model": model, "state": written("s", b"RWKVSTAT\1\0\0\0\x40\x9c\0\0" + DEEP.encode())},
        {"model": pickled("lists.pth", b"]" * count + b"a" * (count - 1))},
        {"model": pickled("tuples.pth", b"N" + b"\x85" * count)},
        {"model": pickled("objects.pth", b"ca\nb\nq\0" + b"h\0" * count + b"N" + b"\x85R" * count)},
    ]
    for config in (table, pattern):
        source = [site.publish(weights), written("adapter_config.json", config)]
        loads.append({"model": model, "lora": [{"source": source}]})
    codes = client(
        """
        await engine.load({ backend: "cpu" });
        const codes = [];
        for (const options of loads) {
          codes.push(await engine.load({ ...options, backend: "cpu" }).catch(({ code }) => code));
        }
        return [...codes, (await engine.logits([1])).length > 0];
        """,
        loads=loads,
    )
    assert codes == ["file"] * len(loads) + [True]
