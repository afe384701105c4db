"""Throwaway servers and other parts that tests and benchmarks share. All stay on loopback."""
