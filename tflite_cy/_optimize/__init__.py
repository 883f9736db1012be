"""The program that is really run, and the rewrites that make it from a model."""
