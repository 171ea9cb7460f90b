"""A transformers model as the judge. Importing anything below needs the `local` extra."""
