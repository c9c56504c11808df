"""The stages of Algorithm 1."""
