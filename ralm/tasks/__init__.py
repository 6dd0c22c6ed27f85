"""Tasks: their files, their examples and their grading."""
