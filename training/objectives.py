"""The retriever's losses, and the reader's judgements of passages that they learn from.

Shapes: B examples, K passages, T target tokens. `present` [B, K] marks the passages that exist. Losses are sums, which
the caller divides by counts over the whole batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ralm.reader.memory import Memory
from ralm.reader.t5 import FusionT5

States = Sequence[Sequence[Tensor]]

# ATLAS divides a passage's summed attention by this fixed length; its temperatures assume it.
_ADIST_LENGTH = 256


def logprobs_alone(network: FusionT5, states: States, targets: Tensor, temperature: float = 1.0) -> Tensor:
    """Each target token's log-probability under each passage alone: [B, K, T]."""
    counts = [len(own) for own in states]
    memory = Memory.fuse([[passage] for own in states for passage in own])
    repeated = targets.repeat_interleave(torch.tensor(counts, device=targets.device), 0)
    logprobs = network.target_logprobs(repeated[:, None], memory, temperature)[:, 0]
    return pad_sequence(list(logprobs.split(counts)), batch_first=True)


def pdist_scores(network: FusionT5, states: States, targets: Tensor) -> Tensor:
    """How likely each passage alone makes the target, per token."""
    return logprobs_alone(network, states, targets).sum(-1) / _lengths(targets)


def loop_scores(network: FusionT5, states: States, targets: Tensor) -> Tensor:
    """How unlikely the target is without each passage, per token."""
    count = max(map(len, states))
    memory = Memory.fuse(states).leaving_each_out(count)
    logprobs = network.target_logprobs(targets[:, None].expand(-1, count, -1), memory)
    # An only passage leaves nothing to read, and has no rival to be ranked against.
    return (-logprobs.sum(-1) / _lengths(targets)).nan_to_num(0.0)


def adist_scores(network: FusionT5, states: States, targets: Tensor) -> Tensor:
    """The cross-attention that each passage draws, weighted by the norms of its values."""
    memory = Memory.fuse(states)
    memory.attention_norms = []
    network.decode_targets(targets[:, None], memory)
    by_step = torch.stack(memory.attention_norms).mean(0)[:, 0]  # [B, T, tokens]
    by_token = (by_step * (targets >= 0)[..., None]).sum(1)
    by_passage = by_token.new_zeros(len(states), max(map(len, states))).scatter_add(
        1, memory.owner.clamp(min=0), by_token
    )
    return by_passage / (_ADIST_LENGTH * _lengths(targets))


TEACHERS = {"pdist": pdist_scores, "loop": loop_scores, "adist": adist_scores}


def distillation_loss(retriever_logits: Tensor, teacher_logits: Tensor, present: Tensor) -> Tensor:
    """KL(teacher || retriever) over each example's passages."""
    student, teacher = (_log_softmax(logits, present) for logits in (retriever_logits, teacher_logits))
    return (teacher.exp() * (teacher - student) * present).sum()


def emdr2_loss(retriever_logits: Tensor, token_logprobs: Tensor, targets: Tensor, present: Tensor) -> Tensor:
    """Minus the log of each target token's likelihood under the retriever's mixture of passages."""
    mixture = (_log_softmax(retriever_logits, present)[..., None] + token_logprobs).logsumexp(1)
    return -(mixture * (targets >= 0)).sum()


def _log_softmax(logits: Tensor, present: Tensor) -> Tensor:
    # A finite floor: minus infinity would turn the gradient of an absent passage into NaN.
    return logits.float().masked_fill(~present, -1e9).log_softmax(-1)


def _lengths(targets: Tensor) -> Tensor:
    return (targets >= 0).sum(-1, keepdim=True)
