// The wheels that the site is made from, pinned by hash and fetched once with pip.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { cached, ROOT, sha256 } from "./files.mjs";

/** @typedef {{ name: string, version: string, file: string, sha256: string }} Pin */

/** @satisfies {Record<string, Pin>} */
export const PINS = {
  numpy: {
    name: "numpy",
    version: "2.6.0rc1",
    file: "numpy-2.6.0rc1-cp314-cp314-pyemscripten_2026_0_wasm32.whl",
    sha256: "e716de8a724cf127b8a0accf200d13cc1f985021dfa99894085ea60c16755da8",
  },
  micropip: {
    name: "micropip",
    version: "0.11.1",
    file: "micropip-0.11.1-py3-none-any.whl",
    sha256: "768de165adb8e66906039d8fec4127a57f522dfdf8e6fbff877a4616941ecfd3",
  },
  rwkv: {
    name: "rwkv",
    version: "0.8.32",
    file: "rwkv-0.8.32-py3-none-any.whl",
    sha256: "d3f0594810a4a7e91569f177003ec22294c3eabc91c5f8d0ff3511702d4b67c1",
  },
};

const PYODIDE_TAGS = ["--platform=pyemscripten_2026_0_wasm32", "--python-version=3.14"];

/** The host's Python: the one named in RWKV_WEB_PYTHON, else the checkout's, else PATH's. */
export function hostPython() {
  if (process.env.RWKV_WEB_PYTHON) return process.env.RWKV_WEB_PYTHON;
  const windows = process.platform === "win32";
  const local = path.join(ROOT, windows ? ".venv/Scripts/python.exe" : ".venv/bin/python");
  if (fs.existsSync(local)) return local;
  return windows ? "python" : "python3";
}

/**
 * A pinned wheel's bytes, from the cache or else from pip.
 * @param {Pin} pin
 */
export function download(pin) {
  return cached("downloads", [pin.sha256], () => {
    console.log(`Fetching ${pin.file}`);
    const folder = fs.mkdtempSync(path.join(os.tmpdir(), "rwkv-web-"));
    try {
      const options = ["--quiet", "--no-deps", "--only-binary=:all:", `--dest=${folder}`];
      const requirement = `${pin.name}==${pin.version}`;
      const pip = ["-m", "pip", "download"];
      execFileSync(hostPython(), [...pip, ...options, ...PYODIDE_TAGS, requirement]);
      const bytes = fs.readFileSync(path.join(folder, pin.file));
      if (sha256(bytes) !== pin.sha256) throw new Error(`${pin.file} lacks its pinned hash.`);
      return bytes;
    } finally {
      fs.rmSync(folder, { recursive: true });
    }
  });
}
