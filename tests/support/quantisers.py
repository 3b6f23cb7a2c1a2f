"""Int8, NF4 and SF4 from their definitions, block by block, sharing nothing with the package."""

from statistics import NormalDist

import numpy as np


def student_quantile(probability):
    """Of Student's t with five degrees of freedom, by bisecting its closed-form distribution."""
    low, high = -20.0, 20.0
    for _ in range(60):
        middle = (low + high) / 2
        angle = np.arctan(middle / np.sqrt(5))
        area = angle + np.sin(angle) * np.cos(angle) * (1 + 2 / 3 * np.cos(angle) ** 2)
        low, high = (middle, high) if 0.5 + area / np.pi < probability else (low, middle)
    return middle


def levels(quant):
    edge = (1 / 30 + 1 / 32) / 2
    probabilities = [*np.linspace(edge, 0.5, 8)[:-1], *np.linspace(0.5, 1 - edge, 9)]
    quantile = NormalDist().inv_cdf if quant == "nf4" else student_quantile
    values = np.array([quantile(probability) for probability in probabilities])
    return values / values.max()


def reference_quantised(matrix, quant):
    """The values that `matrix` has after quantising."""
    out = np.empty(matrix.shape)
    size, table = (128, None) if quant == "int8" else (64, levels(quant))
    for row in range(len(matrix)):
        for start in range(0, matrix.shape[1], size):
            block = matrix[row, start : start + size].astype(np.float64)
            if quant == "int8":
                ends = float(np.float16(block.min())), float(np.float16(block.max()))
                allowed = np.linspace(*ends, 256)
            else:
                allowed = float(np.float16(np.abs(block).max())) * table
            out[row, start : start + size] = allowed[np.abs(block[:, None] - allowed).argmin(1)]
    return out
