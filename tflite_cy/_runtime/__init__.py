"""Thin owners of the runtime's objects: an interpreter, its tensors' memory and delegates."""
