# UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano, 1988).
dataset: ../../data/heart.csv
data:
  label_column: disease
  domain_column: hospital
  ignore_columns: [id]
metric: auroc   # The share of patients with the disease runs from 36% to 93% between hospitals.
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
