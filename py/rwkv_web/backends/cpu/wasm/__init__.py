"""The Python side of the WebAssembly SIMD kernels, whose source is in `wasm/`."""
