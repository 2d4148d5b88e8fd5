"""Where models meet the store: a batch's counts and its position go in together, or not at all."""
