"""The rows of published data sets."""
