"""The kinds of judge: a language model, a classifier and the user's own object."""
