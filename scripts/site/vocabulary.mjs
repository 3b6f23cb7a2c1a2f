// Packs the World vocabulary, since parsing its text form in Pyodide takes seconds.
import { execFileSync } from "node:child_process";
import path from "node:path";
import { unzipSync } from "fflate";
import { download, hostPython, PINS } from "./downloads.mjs";
import { cached, read, ROOT, writeIfChanged } from "./files.mjs";

const PACKER = "py/rwkv_web/text/tokenizers/world_format.py";
const PACK = `
import runpy, sys
sys.path.insert(0, "py")
pack_world = runpy.run_path("${PACKER}")["pack_world"]
sys.stdout.buffer.write(pack_world(sys.stdin.buffer.read()))
`;

/** Writes the packed vocabulary into `py/rwkv_web/data/`, for native runs and the wheel. */
export async function packVocabulary() {
  const packed = await cached("vocabulary", [PINS.rwkv.sha256, read(PACKER)], async () => {
    const input = unzipSync(await download(PINS.rwkv))["rwkv/rwkv_vocab_v20230424.txt"];
    return execFileSync(hostPython(), ["-c", PACK], { input, cwd: ROOT, maxBuffer: 1 << 26 });
  });
  writeIfChanged(path.join(ROOT, "py/rwkv_web/data/world.bin"), packed);
}
