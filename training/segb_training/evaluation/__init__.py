"""Scores of bidders under replay."""
