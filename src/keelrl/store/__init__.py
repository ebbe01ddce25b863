"""Settings, run folders and findings: what keelrl reads and writes. Imports no JAX."""
