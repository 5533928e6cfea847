"""Trajectories, lagged pairs and folds."""
