"""Changed copies of a model, and the one writer that makes them."""
