"""What logs and datasets may hold."""

LARGEST = 1e18
MOST_STEPS = 10_000
MOST_COLUMNS = 10_000
CSV_ROW_BYTES = 2_000_000  # DuckDB's own limits
JSON_ROW_BYTES = 2**24
CONFIG_BYTES = 1_000_000
