"""The record of requests and decisions, which `segb prepare` reads."""
