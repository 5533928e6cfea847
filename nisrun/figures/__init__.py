"""The papers' figures, each drawn from the results.h5 of one `experiment=` preset."""
