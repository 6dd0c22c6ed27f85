"""The Fusion-in-Decoder reader: a compact T5 on stock weights, its prompts, and decoding."""
