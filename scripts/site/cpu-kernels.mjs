// Compiles `wasm/` with a clang that is itself WebAssembly, so the build needs no system compiler.
import path from "node:path";
import { cached, listFiles, read, ROOT, writeIfChanged } from "./files.mjs";

const TARGET = ["--target=wasm32-unknown-unknown", "-nostdlib"];
const COMPILE = [
  ...TARGET,
  ...["-c", "-fvisibility=hidden", "-std=c++20", "-fno-exceptions", "-fno-rtti"],
  ...["-Wall", "-Werror", "-O2", "-ffp-contract=off", "-msimd128", "-matomics"],
  // Loop strength reduction hides constant offsets, and each load then costs an addition.
  ...["-mllvm", "-disable-lsr"],
];
/** The host makes the memory, allocates from `__heap_base` on, and gives each thread a stack. */
const LINK = [
  ...TARGET,
  "-Wl,--no-entry,--strip-debug,--import-memory,--max-memory=4294967296",
  "-Wl,--export-dynamic,--export=__heap_base,--export=__stack_pointer",
];

/** Relaxed SIMD adds a fused multiply-add. The engine uses that build where it is supported. */
const VARIANTS = { simd: [], "relaxed-simd": ["-mrelaxed-simd"] };
/** Linker flags by file suffix. Threads need a shared memory, which reserves its largest size. */
const MEMORIES = { "": [], "-shared": ["-Wl,--shared-memory"] };

/** Writes each build of the kernels into `py/rwkv_web/data/`, for native runs and the wheel. */
export async function compileCpuKernels() {
  const names = listFiles("wasm").filter((name) => /\.(cpp|h)$/.test(name));
  const sources = Object.fromEntries(names.map((name) => [name, read(`wasm/${name}`)]));
  for (const [variant, features] of Object.entries(VARIANTS)) {
    const object = await clang([...COMPILE, ...features, "kernels.cpp"], sources);
    for (const [suffix, memory] of Object.entries(MEMORIES)) {
      const module = await clang([...LINK, ...memory, "kernels.o"], { "kernels.o": object });
      writeIfChanged(path.join(ROOT, `py/rwkv_web/data/kernels-${variant}${suffix}.wasm`), module);
    }
  }
}

/**
 * The output of clang++ on these files, from the cache if it is there.
 * @param {string[]} flags
 * @param {Record<string, Uint8Array>} files
 */
function clang(flags, files) {
  const inputs = [read("node_modules/@yowasp/clang/package.json"), ...Object.values(files)];
  return cached("cpu-kernels", [...inputs, ...flags], async () => {
    if (flags.includes("-c")) console.log("Compiling the CPU kernels");
    const { commands, runLLVM } = await import("@yowasp/clang");
    await runLLVM(undefined, {}, { fetchProgress: () => undefined }); // loads it quietly
    const written = await commands["clang++"]([...flags, "-o", "out"], files);
    return /** @type {Uint8Array} */ (written?.out);
  });
}
