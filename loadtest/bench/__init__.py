"""Benchmarks, each with a bar to meet: `python -m loadtest.bench NAME`."""
