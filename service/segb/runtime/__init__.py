"""Model bundles, and the backends that run them on a CPU or a GPU."""
