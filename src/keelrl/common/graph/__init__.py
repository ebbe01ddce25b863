"""A traced computation as plain data, and the means to simplify it and run it in NumPy."""
