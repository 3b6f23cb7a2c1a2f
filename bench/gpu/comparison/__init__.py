"""The GPU benchmark: our engine beside llama.cpp on Vulkan. It starts in `main`."""
