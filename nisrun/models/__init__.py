"""Networks, closed-form fits, and the fitted models built from them."""
