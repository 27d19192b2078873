# UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano, 1988).
dataset: ../../../data/heart.csv
data: {label_column: disease, domain_column: hospital, ignore_columns: [id]}
metric: auroc   # The share of patients with the disease runs from 36% to 93% between hospitals.
algorithms: [erm, casn, casn-no-m, logistic]
seeds: [20, 21, 22, 23, 24]
search: {trials: 1}
keep: none
