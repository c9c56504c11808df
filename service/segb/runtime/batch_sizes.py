"""Batches of any size, through graphs that each take one size."""

from collections.abc import Mapping

import numpy as np

from segb.runtime.model import Graph, Inputs, Outputs


def run_padded(graphs: Mapping[int, Graph], inputs: Inputs) -> Outputs:
    """Each part goes to the smallest graph that holds it. Padding repeats the part's own rows."""
    count, largest, parts = len(inputs.states), max(graphs), []
    for start in range(0, count, largest):
        rows = min(largest, count - start)
        size = min(size for size in graphs if size >= rows)
        outputs = graphs[size](take_rows(inputs, size, start, rows))
        parts.append([values[:rows] for values in outputs])
    return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


def take_rows(inputs: Inputs, size: int, start: int = 0, rows: int | None = None) -> Inputs:
    """A batch of `size`, from `rows` rows that are repeated as often as it takes."""
    rows = rows or len(inputs.states)
    chosen = slice(start, start + size) if size <= rows else start + np.arange(size) % rows
    return Inputs(*(values[chosen] for values in inputs))
