"""Natural language inference: one component behind every estimator that compares meanings.

Results are log-probabilities in the order of the three constants below, whatever order the checkpoint has. A model
with two labels gives minus infinity for neutral.
"""

import numpy as np

ENTAIL, NEUTRAL, CONTRADICT = range(3)

Pair = tuple[str, str]  # premise, hypothesis


def support(logprobs: np.ndarray) -> np.ndarray:
    """Entailment against contradiction, with neutral left out: LUQ's P(entail)."""
    return 0.5 + 0.5 * np.tanh((logprobs[..., ENTAIL] - logprobs[..., CONTRADICT]) / 2)
