"""What all five packages share. Nothing here knows about retrieval or uncertainty."""
