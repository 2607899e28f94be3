"""The measurements in docs/performance.md. They run on Linux, on servers of their own, on loopback."""
