// Bytecode for the browser is compiled by Pyodide itself: the host's Python is another version.
import { loadPyodide } from "pyodide";

// The header marks the bytecode as unchecked (PEP 552), so importing never reads the source.
const COMPILER = `
import importlib.util, marshal
from pyodide.ffi import to_js

def compile_module(source, name, optimize):
    source = source.to_bytes()
    code = compile(source, name, "exec", dont_inherit=True, optimize=optimize)
    unchecked_hash = (1).to_bytes(4, "little")
    header = importlib.util.MAGIC_NUMBER + unchecked_hash + importlib.util.source_hash(source)
    return to_js(header + marshal.dumps(code))

compile_module
`;

/** @typedef {(source: Uint8Array, name: string, optimize: 0 | 2) => Uint8Array} Compile */

/** @type {ReturnType<typeof loadPyodide> | undefined} */
let started;

/**
 * Starts Pyodide on first use.
 * @param {string} [stdLibURL] a compiled standard library, with which it starts sooner
 */
export function getPyodide(stdLibURL) {
  started ??= loadPyodide(stdLibURL ? { stdLibURL } : {});
  return started;
}

/**
 * A function from a module's source to its `.pyc` file.
 * @param {string} [stdLibURL]
 * @returns {Promise<Compile>}
 */
export async function getCompiler(stdLibURL) {
  const compile = (await getPyodide(stdLibURL)).runPython(COMPILER);
  return (source, name, optimize) => compile(new Uint8Array(source), name, optimize);
}
