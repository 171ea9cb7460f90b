"""Run each as `python -m benchmarks.NAME`. docs/benchmarks.md has the figures and the methods."""
