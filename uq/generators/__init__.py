"""Where samples come from: the RALM, a local transformers model, or an OpenAI-compatible endpoint."""
