"""A paper's experiments as one command: stages that each resume, and a report of what they found."""
