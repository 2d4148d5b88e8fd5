"""What is counted, and what is reported: each kind of model is its settings and an operator."""
