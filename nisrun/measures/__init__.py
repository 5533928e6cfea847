"""Emergence measures, one module each, and the registry that analyses take them from."""
