"""The delegate that gives regions of a graph to the engine. See docs/engine.md."""
