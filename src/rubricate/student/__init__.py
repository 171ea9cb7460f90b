"""A small model that learns criteria from the judge, and answers where it has proved right.

See docs/reference/savings.md.
"""

# The file by which a saved student's folder is known.
DESCRIPTION = "student.json"
