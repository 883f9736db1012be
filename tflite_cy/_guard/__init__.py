"""Refuses operand shapes that a kernel has not been shown to take safely."""
