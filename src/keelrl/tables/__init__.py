"""Tables as people save them: CSV in any dialect, and JSON. Imports no JAX."""
