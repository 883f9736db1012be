"""Turns a model's nodes into the engine's operators, and improves those. See docs/engine.md."""
