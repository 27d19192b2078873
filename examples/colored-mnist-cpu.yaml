# ColoredMNIST's reversed domain, small enough for a laptop.
# Run `casn data download mnist` first.
dataset: colored-mnist
model: {backbone: convnet-tiny}
algorithms: [erm, irm, casn-irm]
test_domains: ["-90%"]
selection: oracle   # Then compare: casn report DIR --selection training-domain
search: {method: grid}
space:
  batch_size: 512   # On small batches, the penalty's estimate is mostly noise.
  irm_weight: [1e2, 1e4]
  irm_anneal: 150
  erm: {lr: [1e-3, 3e-4]}   # So that every row has two trials.
train: {steps: 401, eval_every: 100}
