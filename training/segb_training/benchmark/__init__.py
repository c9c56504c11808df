"""`segb benchmark`: the paper's comparison and ablations."""
