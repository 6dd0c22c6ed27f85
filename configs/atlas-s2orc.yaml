# ATLAS (S2ORC) of Wagle et al.: pre-trained on S2ORC with an S2ORC index, then instruction-tuned.
# Give it `index`, built with --encoder facebook/contriever. The paper states no hyperparameters: these are those of
# ATLAS's span-masking recipe, and of the field-of-study script released with the paper.
reader: google/t5-base-lm-adapt
retriever: facebook/contriever
templates: atlas
retriever_mode: query-side
retriever_loss: pdist
score_scale: atlas
score_temperature: 0.01
teacher_temperature: 0.01
passages: 20
micro_batch_size: 2
schedule: linear
gradient_checkpointing: true

task: [fos, mmlu]
data: ["allenai/scirepeval:fos:train", "cais/mmlu:all:auxiliary_train"]
batch_size: 64
steps: 10500
warmup: 5
reader_lr: 4.0e-5
retriever_lr: 4.0e-5

pretrain:
  task: mlm
  batch_size: 128
  steps: 10000
  warmup: 1000
  reader_lr: 1.0e-4
  retriever_lr: 1.0e-5
