# Table 1 of Yang et al. (NeurIPS 2023) on PACS: 11 rows, 40 configurations and 2 seeds, which
# makes 3,520 trials for a GPU cluster.
dataset: ../data/PACS
model:
  backbone: torchvision:resnet50.IMAGENET1K_V1
  frozen: false
algorithms: [erm, irm, groupdro, mixup, mldg, mmd, dann, cdann, casn]
exogeneity: [base, irm, mmd]
seeds: [0, 1]
search: {method: random, trials: 40}
space:   # The paper's values, where they differ from the default search.
  delta: [0.3, 0.7, 1.0, 1.5, 3.0]
  casn-base: {lambda: [0.001, 0.01, 0.1]}
  casn-irm:
    lambda: [0.001, 0.01, 0.1, 0.5, 0.7]
    irm_weight: [1e-5, 0.001, 0.01]
  casn-mmd: {lambda: [0.001, 0.01, 0.1, 0.5, 0.7]}
train: {augment_validation: true}   # As DomainBed does.
resources: {gpus: 1}   # A trial's CPUs are fitted to the nodes.
