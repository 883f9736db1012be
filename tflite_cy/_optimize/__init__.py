"""The optimizer, and other rewrites of a model's private copy."""
