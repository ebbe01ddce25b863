"""Gymnasium environments seen as arrays, and environments that compile."""
