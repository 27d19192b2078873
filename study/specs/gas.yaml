# UCI Gas Sensor Array Drift (Vergara et al., 2012), as study/gas_table.py joins it.
dataset: ../../data/gas.csv
data:
  label_column: gas
  domain_column: batch
metric: accuracy   # As in the first look, which used seeds from 0 to 5.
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
