"""Statistics on plain arrays. Imports no JAX."""
