# PACS (Li, Yang, Song and Hospedales, 2017) as the CLS features of facebook/dinov2-small.
dataset: ../../../data/pacs-dinov2-small.npz
algorithms: [erm, casn, casn-no-m, logistic]
seeds: [20, 21, 22]
search: {trials: 1}
keep: none
