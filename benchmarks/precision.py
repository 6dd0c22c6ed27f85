"""python -m benchmarks.precision FP32_RUN QUESTIONS INDEX OUT COUNT

Asks the run's first COUNT questions again in bf16. A CPU without bf16 would take hours, so there each matrix product is
done as the hardware does it: operands in bf16, sums in fp32, and the result rounded to bf16.
"""

import sys
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import uq
from ralm.common.devices import Placement
from ralm_lab import Run, evaluate
from ralm_lab.wording import figure
from uq.metrics import difference, mean_measures, ranking_measures, with_intervals

METHODS = ["combined-context", "msp"]
aten = torch.ops.aten


class WideProducts(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_product = operation.overloadpacket in (aten.mm, aten.addmm, aten.bmm) or "scaled_dot" in operation.name()
        if not (is_product and args[0].dtype == torch.bfloat16):
            return operation(*args, **kwargs or {})
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, operation(*args, **kwargs))


run, questions, index, out, count = sys.argv[1:]
with nullcontext() if Placement.choose().dtype == torch.bfloat16 else WideProducts():
    narrow = evaluate("qa", questions, out, index, limit=int(count), methods=METHODS, models=uq.Models(dtype="bf16"))
sides = [list(narrow.records()), uq.score(islice(Run.open(run).records(), int(count)), METHODS)]
qualities = [np.array([record["quality"] for record in own]) for own in sides]

same = np.mean([a["answer"]["text"] == b["answer"]["text"] for a, b in zip(*sides, strict=True)])
change = with_intervals(mean_measures(accuracy=qualities[0] - qualities[1]), int(count))
print(f"same answer {same:.1%}; bf16 minus fp32: accuracy {figure(change, 'accuracy')}")
for method in METHODS:
    scores = [np.array([record["scores"][method] for record in own]) for own in sides]
    gain = difference(*map(ranking_measures, scores, qualities))
    print(method, "AUROC", figure(with_intervals(gain, int(count)), "auroc"))
