"""Linear probes: what a linear model gets on the features of a network's layers."""
