"""The back end for devices without a GPU. It runs on WebAssembly kernels, or else on NumPy."""
