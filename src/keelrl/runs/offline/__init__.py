"""Runs that learn from a log, and the jobs that write logs and estimate from them."""
