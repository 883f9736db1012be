"""From a camera frame to an input tensor, and from results back to the frame's pixels."""
