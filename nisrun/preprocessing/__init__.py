"""Validation and cleaning of recordings."""
