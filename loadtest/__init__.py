"""Load tests: whole days of campaigns against a real server."""
