"""The bidding service. It installs and runs without torch."""
