# A short sweep on data that needs no download. It shows the tool, and is too small to judge CaSN.
dataset: rotated-digits  # Small images of digits. Each of the six domains has its own angle.
algorithms: [erm, casn]  # Standard training, and CaSN.
exogeneity: [base, irm, mmd]  # The variants of CaSN.
test_domains: ["0", "30", "60"]  # Every other angle is held out in turn, to save time.
seeds: [0, 1, 2, 3]  # A verdict needs 3.
search: {method: random, trials: 2}  # For each algorithm, held-out domain and seed.
train: {steps: 121, eval_every: 40}
