"""From logs to a dataset."""
