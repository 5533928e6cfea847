"""Errors, warnings, typed configs and registries."""
