"""Ops that the runtime does not have, or cannot be trusted with."""
