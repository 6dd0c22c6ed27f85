# Useful in minutes on two cores. Give it `data` and `index`.
task: qa
reader: google/flan-t5-small
passages: 5
batch_size: 4
steps: 300
warmup: 20
schedule: linear
reader_lr: 2.0e-4
retriever_lr: 1.0e-5
# So short a run does not overfit, and without dropout the retriever's teacher shares the reader's encoder pass.
dropout: 0.0
# A few hundred steps do not teach a reader to ignore weak passages, so it keeps a soft prior.
prior: 0.1
save_every: 100
