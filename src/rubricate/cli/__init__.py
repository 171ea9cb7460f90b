"""The `rubricate` command."""
