"""The WebAssembly SIMD kernels of `wasm/`, planned from Python."""
