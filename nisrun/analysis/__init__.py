"""Analyses: each module with `run(data, config, trainer)` is one, and `dispatch` chooses."""
