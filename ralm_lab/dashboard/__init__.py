"""The dashboard. It draws what the public functions return, and computes nothing of its own."""
