# ATLAS (CC + Wiki + S2ORC) of Wagle et al.: a released ATLAS checkpoint, instruction-tuned over an S2ORC index.
# Give it `reader`, the folder that `ralm import checkpoint` wrote, and `index`, built with that folder as --encoder.
reader: ???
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
