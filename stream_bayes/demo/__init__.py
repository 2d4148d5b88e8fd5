"""A simulated shop whose true rates are known, and the models that estimate them."""
