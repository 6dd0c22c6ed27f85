command: eval
data: e.jsonl
model: model-1
index: index-1
passages: 2
prior: 0.1
beams: 1
outputs: 1
max_new_tokens: 8
search_options: false
task: qa
debias: false
methods:
- msp
calibrator: null
nli: cross-encoder/nli-deberta-v3-base
nli_labels: null
hypothesis_first: null
aligner: sentence-transformers/all-MiniLM-L6-v2
limit: null
dtype: auto
allow_own_paper: false
versions:
  ralm: 0.1.0
  torch: 2.13.0+cpu
  transformers: 5.27.1
  numpy: 2.4.6
