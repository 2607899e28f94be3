"""Real servers for the tests, the benchmarks and `make stack`. They listen on loopback only."""
