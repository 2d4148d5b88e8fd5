"""From counts to each arm's figures, the verdicts and the decision."""
