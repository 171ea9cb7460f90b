"""The definitions of the behaviours. No other code asks which behaviour it has."""
