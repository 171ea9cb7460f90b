"""The logs and data files of trainers."""
