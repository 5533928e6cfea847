"""Intervals, surrogates, losses and information estimators."""
