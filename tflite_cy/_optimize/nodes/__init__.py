"""Native kernels that stand in for the runtime's, and the means to install them."""
