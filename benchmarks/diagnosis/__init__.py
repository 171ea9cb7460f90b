"""What `rubricate diagnose` finds in gamed runs and in healthy ones."""
