"""The HTTP API: schemas, routes, the bearer key and refusals."""
