"""What a policy does, on one path: discover, measure, test, decide and repair."""
