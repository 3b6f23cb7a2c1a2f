// The site's `pyodide/` folder: a small Pyodide distribution with NumPy and micropip.
// Most of Pyodide's start-up is spent compiling Python source, so we ship bytecode in its place.
import { unzipSync } from "fflate";
import { wheel, zip } from "./archives.mjs";
import { getCompiler } from "./bytecode.mjs";
import { download, PINS } from "./downloads.mjs";
import { cached, cachePath, jsonBytes, read, sha256 } from "./files.mjs";

const PYODIDE = "node_modules/pyodide";
const COPIED = ["pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm"];

/** What NumPy ships for testing it, for type checkers and for building extensions. */
const NUMPY_EXTRAS =
  /^numpy\/(.*\/)?(tests|f2py|include|_examples|_pyinstaller)\/|_tests\.cpython|\.(pyi|pxd|a)$/;

/** Everything that bytecode depends on besides its source. */
export const TOOLCHAIN = [
  read(`${PYODIDE}/package.json`),
  ...["runtime", "bytecode", "archives"].map((name) => read(`scripts/site/${name}.mjs`)),
];

export const COMPILED_STDLIB = cachePath("stdlib", TOOLCHAIN);
export const NUMPY_WHEEL = `pyodide/${PINS.numpy.file}`;

/** @param {import("./files.mjs").Site} site */
export async function addRuntime(site) {
  for (const name of COPIED) site.set(`pyodide/${name}`, read(`${PYODIDE}/${name}`));
  site.set("pyodide/python_stdlib.zip", await cached("stdlib", TOOLCHAIN, compileStdlib));

  const numpy = await cached("numpy", [PINS.numpy.sha256, ...TOOLCHAIN], compileNumpy);
  const micropip = await download(PINS.micropip);
  site.set(NUMPY_WHEEL, numpy);
  site.set(`pyodide/${PINS.micropip.file}`, micropip);

  const { info } = JSON.parse(read(`${PYODIDE}/pyodide-lock.json`).toString());
  const packages = {
    numpy: lockEntry(PINS.numpy, numpy),
    micropip: lockEntry(PINS.micropip, micropip),
  };
  site.set("pyodide/pyodide-lock.json", jsonBytes({ info, packages }));
}

async function compileStdlib() {
  console.log("Compiling Python's standard library");
  return zip(await toBytecode(unzipSync(read(`${PYODIDE}/python_stdlib.zip`))));
}

async function compileNumpy() {
  const files = unzipSync(await download(PINS.numpy), {
    filter: ({ name }) => !NUMPY_EXTRAS.test(name) && !name.endsWith("/RECORD"),
  });
  console.log("Compiling NumPy");
  return wheel(await toBytecode(files), `numpy-${PINS.numpy.version}.dist-info`);
}

/**
 * The same files, with a `.pyc` in place of each `.py`.
 * @param {Record<string, Uint8Array>} files
 */
async function toBytecode(files) {
  const compile = await getCompiler();
  /** @type {Record<string, Uint8Array>} */
  const compiled = {};
  for (const [name, bytes] of Object.entries(files)) {
    if (name.endsWith(".py")) {
      // Docstrings are dropped, except Pyodide's own, which it reads while starting.
      const optimize = /^_?pyodide\//.test(name) ? 0 : 2;
      compiled[`${name}c`] = compile(bytes, name, optimize);
    } else if (!name.endsWith("/")) {
      compiled[name] = bytes;
    }
  }
  return compiled;
}

/**
 * A package's entry in `pyodide-lock.json`.
 * @param {import("./downloads.mjs").Pin} pin
 * @param {Uint8Array} bytes
 */
function lockEntry({ name, version, file }, bytes) {
  return {
    name,
    version,
    file_name: file,
    sha256: sha256(bytes),
    install_dir: "site",
    package_type: "package",
    imports: [name],
    depends: [],
  };
}
