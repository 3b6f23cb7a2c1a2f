// Compiles `wasm/` with a clang that is itself WebAssembly, so the build needs no system compiler.
import path from "node:path";
import { cached, listFiles, read, ROOT, writeIfChanged } from "./files.mjs";

/** A position-independent library with no C library, which Pyodide opens like any other. */
const FLAGS = [
  ...["--target=wasm32-unknown-unknown", "-nostdlib", "-fPIC", "-fvisibility=hidden"],
  ...["-std=c++20", "-fno-exceptions", "-fno-rtti", "-Wall", "-Werror"],
  ...["-O2", "-ffp-contract=off", "-msimd128"],
  // Loop strength reduction hides constant offsets, and each load then costs an addition.
  ...["-mllvm", "-disable-lsr"],
  "-Wl,-shared,-Bsymbolic,--experimental-pic,--no-entry,--strip-debug",
];

/** Relaxed SIMD adds a fused multiply-add. Python takes it where the browser does. */
const VARIANTS = { simd: [], "relaxed-simd": ["-mrelaxed-simd"] };

/** Writes into the package, where the engine's wheel picks the libraries up. */
export async function compileCpuKernels() {
  const names = listFiles("wasm").filter((name) => /\.(cpp|h)$/.test(name));
  const sources = Object.fromEntries(names.map((name) => [name, read(`wasm/${name}`).toString()]));
  const inputs = [read("node_modules/@yowasp/clang/package.json"), ...Object.values(sources)];
  for (const [name, extra] of Object.entries(VARIANTS)) {
    const flags = [...FLAGS, ...extra];
    const library = await cached("cpu-kernels", [...inputs, ...flags], async () => {
      console.log(`Compiling the CPU kernels for ${name}`);
      const { commands, runLLVM } = await import("@yowasp/clang");
      await runLLVM(undefined, {}, { fetchProgress: () => undefined }); // loads it quietly
      const files = await commands["clang++"]([...flags, "kernels.cpp", "-o", "out"], sources);
      return /** @type {Uint8Array} */ (files?.out);
    });
    writeIfChanged(path.join(ROOT, `py/rwkv_web/data/kernels-${name}.wasm`), library);
  }
}
