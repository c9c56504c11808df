"""From logs to a model bundle. Needs the `train` extra."""
