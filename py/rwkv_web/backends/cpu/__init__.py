"""The back end for devices without a GPU, and the oracle that kernels are checked against."""
