"""A dataset: its tables on disk, and its campaign periods as arrays."""
