"""A request's path, without HTTP: read the history, decide, record, all before a deadline."""
