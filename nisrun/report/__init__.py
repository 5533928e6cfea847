"""The self-contained HTML report and the plots of a result."""
