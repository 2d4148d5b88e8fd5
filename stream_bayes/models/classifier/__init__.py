"""A naive-Bayes classifier that scores each labelled event before it learns from it."""
