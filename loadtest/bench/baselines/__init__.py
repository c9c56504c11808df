"""Other ways to serve the same bids, to compare the service with."""
