"""Studies: a grid of runs and their controls, compared over seeds."""
