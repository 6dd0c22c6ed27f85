# Wagle et al. in full. Give it `corpus`, a download of S2ORC, and `variants.cc-wiki-s2orc.checkpoint`, the folder with
# https://dl.fbaipublicfiles.com/atlas/models/atlas/base/model.pth.tar. Or give `data`, a folder that holds both.
kind: variants
corpus: {local: [s2orc], passages: 354000000}
passages: 20

variants:
  cc-wiki-s2orc:
    about: ATLAS (CC + Wiki + S2ORC), the released ATLAS base, instruction-tuned over S2ORC
    recipe: atlas-cc-wiki-s2orc
    checkpoint: {local: [atlas/base, atlas]}
  s2orc:
    about: ATLAS (S2ORC), T5-lm-adapt and Contriever, pre-trained on S2ORC and then instruction-tuned
    recipe: atlas-s2orc
    encoder: facebook/contriever

tuning:
  fos: {local: [scirepeval_fos_train], hub: "allenai/scirepeval:fos:train"}
  mmlu: {local: [mmlu/auxiliary_train], hub: "cais/mmlu:all:auxiliary_train"}

benchmarks:
  fos: {local: [scirepeval_fos_test], hub: allenai/scirepeval}
  mag: {local: [scirepeval_mag], hub: allenai/scirepeval}
  mmlu: {local: [mmlu/test], hub: "cais/mmlu:all:test"}

notes:
  - The paper states no training hyperparameters. These are ATLAS's own, and those of the paper's released scripts.
  - The paper asks 3 beams for 5 sequences, which beam search cannot give. This study uses 5 beams.
