"""What stands behind one `Interpreter`: its options, its lock, its state and its rebuilds."""
