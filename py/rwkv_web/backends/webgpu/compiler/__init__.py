"""From a graph to dispatches: fusing stages, allocating values, and lowering to kernels."""
