"""Rewrites of a model's private copy. Each takes a `Program` and gives one."""
