"""An experiment: every user is a trial."""
