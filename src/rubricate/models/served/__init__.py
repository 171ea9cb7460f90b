"""An OpenAI-compatible server as the judge."""
