# Every row on frozen DINOv2 features of PACS, with one budget.
dataset: ../data/PACS   # `casn data download pacs` puts it there; or use --set dataset=PATH
model: {backbone: hf:facebook/dinov2-small, frozen: true}
algorithms: [erm, irm, groupdro, mixup, mldg, mmd, coral, dann, cdann, casn, casn-no-m]
seeds: [0, 1, 2]
search: {method: random, trials: 4}
