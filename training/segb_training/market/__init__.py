"""Markets to bid in: landscapes, replay, the oracle and simulators."""
