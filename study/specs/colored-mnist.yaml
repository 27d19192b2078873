# ColoredMNIST (Arjovsky et al., 2019). Run `casn data download mnist` first.
dataset: colored-mnist
model: {backbone: convnet-tiny}
test_domains: ["-90%"]   # The domain in which colour points the wrong way.
metric: accuracy
algorithms:   # The reference rows need fixed features, so they are absent.
  - erm
  - casn
  - casn-no-m
  - {name: wide-delta, algorithm: casn-base, space: {delta: {low: 3, high: 30, log: true}}}
  - groupdro
  - coral
seeds: [10, 11, 12, 13, 14]
search: {method: random, trials: 3}
space:
  lr: {low: 3e-4, high: 3e-3, log: true}
  batch_size: 256   # On small batches, the IRM penalty's estimate is mostly noise.
  irm_weight: {low: 100, high: 1e4, log: true}   # The default is known to be too weak here.
  irm_anneal: 150
train: {steps: 401, eval_every: 100}
keep: none
tracking: {log_models: false}
