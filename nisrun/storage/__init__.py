"""HDF5 results and saved models."""
