# The stages of the `paper` study with small stand-ins, for two cores. `data` is a folder; without it, hub sets are used.
kind: variants
corpus: {local: [s2orc, scifact], hub: "mteb/scifact:corpus:corpus", passages: 15000}
passages: 2

training: {steps: 100, warmup: 10, question_tokens: 128, save_every: 50}
variants:
  general:
    about: flan-t5-small, instruction-tuned over the corpus; a stand-in for ATLAS (CC + Wiki + S2ORC)
    recipe: laptop
  scientific:
    about: the same, first pre-trained on the corpus by span masking; a stand-in for ATLAS (S2ORC)
    recipe: laptop
    training: {pretrain: {task: mlm, steps: 60, eval_limit: 16}}

tuning:
  fos: {local: [scirepeval_fos], hub: allenai/scirepeval}
  mmlu: {local: [mmlu/dev], hub: "cais/mmlu:all:dev"}

benchmarks:
  fos: {local: [scirepeval_fos], hub: allenai/scirepeval, share: 0.5}
  mag: {local: [scirepeval_mag, "s2orc/*/metadata"], hub: allenai/scirepeval, limit: 300}
  mmlu: {local: [mmlu/val], hub: "cais/mmlu:all:validation", limit: 400}

notes:
  - >-
    This is a small-scale run. Its reader, retriever, corpus and training are stand-ins, orders of magnitude below the
    paper's. It shows how the paper's equations behave, and says nothing about the paper's own two models.
