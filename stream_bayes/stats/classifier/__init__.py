"""The maths of naive Bayes, its weights and its drift."""
