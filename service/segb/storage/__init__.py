"""What the service keeps: histories in Redis or SQLite, and the decision record in files."""
