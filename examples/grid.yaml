# Which λ, δ and variant of CaSN work best? Every combination, on data that needs no download.
dataset: rotated-digits
algorithms: [erm, casn]
exogeneity: [base, irm, mmd]
test_domains: [0, 75]
seeds: [0, 1, 2]
search: {method: grid}
space:
  casn:
    lambda: [0.001, 0.01, 0.1]
    delta: [1, 5, 25]
  erm:   # Nine points too, for an even match.
    weight_decay: [0, 1e-4, 1e-2]
    dropout: [0, 0.1, 0.5]
train: {steps: 201, eval_every: 50}
