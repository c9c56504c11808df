"""Each kind of log: its columns, and the SQL from its rows to the dataset's tables."""
