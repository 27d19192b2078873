# UCI Sentiment Labelled Sentences (Kotzias et al., KDD 2015), through a frozen text encoder.
dataset: ../../data/sentences.csv
data:
  domain_column: site
  text_column: text
model: {backbone: hf:sentence-transformers/all-MiniLM-L6-v2, frozen: true}
metric: accuracy
algorithms:
  - erm
  - casn
  - casn-no-m
  - {name: wide-delta, algorithm: casn-base, space: {delta: {low: 3, high: 30, log: true}}}
  - groupdro
  - coral
  - majority
  - logistic
  - boosting
seeds: [10, 11, 12, 13, 14]
search: {method: random, trials: 3}
space:
  lr: {low: 3e-4, high: 3e-3, log: true}
train: {steps: 1001, eval_every: 100}
keep: none
tracking: {log_models: false}
