"""The cpu back end in Pyodide: the WebAssembly SIMD kernels of `wasm/`, planned from Python."""
