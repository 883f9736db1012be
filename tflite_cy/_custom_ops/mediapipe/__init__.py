"""MediaPipe's custom ops. Their kernels are the `mediapipe_*.c` files in `_optimize/nodes/`."""
