"""Whole runs: the stages in their order, from a dataset to a bundle, and retraining."""
