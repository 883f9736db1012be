"""Ops that the runtime lacks: Python ops and delegates, plugins, and MediaPipe's ops."""
