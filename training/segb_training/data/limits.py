"""What logs and datasets may hold."""

LARGEST = 1e18
MOST_STEPS = 10_000
