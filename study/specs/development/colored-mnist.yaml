# ColoredMNIST (Arjovsky et al., 2019). Run `casn data download mnist` first.
dataset: colored-mnist
model: {backbone: convnet-tiny}
test_domains: ["-90%"]   # The domain in which colour points the wrong way.
algorithms: [erm, casn, casn-no-m]   # `logistic` needs fixed features.
seeds: [20, 21, 22]
search: {trials: 1}
space:
  batch_size: 256   # On small batches, the IRM penalty's estimate is mostly noise.
  irm_weight: 1000   # The default is known to be too weak here.
  irm_anneal: 150
train: {steps: 401, eval_every: 100}
keep: none
