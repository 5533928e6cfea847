"""Seeded, vectorised simulators, one system a file, each with its ground truth."""
