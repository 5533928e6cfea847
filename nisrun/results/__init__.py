"""The results that the Python calls return."""
