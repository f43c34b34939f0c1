"""The transforms and the loss that train the networks."""
