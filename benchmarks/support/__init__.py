"""What the benchmarks share: data, stand-in servers and small policies."""
