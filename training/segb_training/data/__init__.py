"""Logs to a dataset, and a dataset to arrays."""
