"""Exact planning in a known model, and bandits. NumPy and SciPy only; imports no JAX."""
