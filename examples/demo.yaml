# A minute's sweep on data that needs no download. It shows the tool, and proves nothing.
dataset: rotated-digits
algorithms: [erm, casn]
exogeneity: [base, irm, mmd]
test_domains: all
seeds: [0, 1]
search: {method: random, trials: 2}
space:
  lr: 3e-3
  lambda: {low: 1e-3, high: 0.1, log: true}
  delta: [0.3, 0.7, 1.0, 1.5, 3.0]
train: {steps: 121, eval_every: 40}
