// Bytecode for the browser is compiled by Pyodide itself: the host's Python is another version.
import { loadPyodide } from "pyodide";

// The header marks the bytecode as unchecked (PEP 552), so importing never reads the source.
const COMPILER = `
import importlib.util, marshal
from pyodide.ffi import to_js

def compile_module(source, name, optimize):
    source = source.to_bytes()
    code = compile(source, name, "exec", dont_inherit=True, optimize=optimize)
    header = importlib.util.MAGIC_NUMBER + b"\\1\\0\\0\\0" + importlib.util.source_hash(source)
    return to_js(header + marshal.dumps(code))

compile_module
`;

/** @typedef {(source: Uint8Array, name: string, optimize: 0 | 2) => Uint8Array} Compile */

/** @type {Promise<Compile> | undefined} */
let compiler;

/**
 * Starts Pyodide on first use.
 * @param {string} [stdLibURL] a compiled standard library, with which it starts sooner
 */
export function getCompiler(stdLibURL) {
  compiler ??= loadPyodide(stdLibURL ? { stdLibURL } : {}).then((pyodide) => {
    const compile = pyodide.runPython(COMPILER);
    return /** @type {Compile} */ (
      (source, name, optimize) => compile(new Uint8Array(source), name, optimize)
    );
  });
  return compiler;
}
