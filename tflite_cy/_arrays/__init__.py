"""Element types, shapes and memory, and turning any value into what a tensor stores."""
