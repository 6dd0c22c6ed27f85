"""From scores to probabilities of being right, and to decisions with a stated risk."""
