"""Computes a trained policy's actions: in NumPy from its traced graph, or else in JAX."""
