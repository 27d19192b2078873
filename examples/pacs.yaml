# ERM and CaSN's three variants on frozen DINOv2 features of PACS.
name: pacs
dataset: ../data/PACS   # `casn data download pacs` puts it there; or use --set dataset=PATH
model:
  backbone: hf:facebook/dinov2-small
  frozen: true
algorithms: [erm, casn]
exogeneity: [base, irm, mmd]
test_domains: all
seeds: [0, 1, 2]
search: {method: tpe, trials: 12}
space:                  # The default search for these two, written out. Others follow theirs.
  lambda: {low: 1e-3, high: 0.1, log: true}
  delta: {low: 3, high: 30, log: true}
