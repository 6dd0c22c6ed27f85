# The tables of Zhang et al. for any generators. Give it `generators`, `entities` (one name a line) and `corpus`, which
# FActScore checks against. A generator is a model's name, {model: NAME, base_url: URL}, or {records: FILE} for samples
# that are graded already. The paper's NLI model is nli=potsawee/deberta-v3-large-mnli.
kind: long-text
generators: []
prompt: bio
entities: {local: [factscore/prompt_entities.txt]}
corpus: {local: [wikipedia]}
samples: 10
temperature: 0.7
methods: [luq, luq-pair, luq-align, selfcheck-nli, lexsim-bertscore, num-sets, eigv, ecc, deg, msp, npe, semantic-entropy]
