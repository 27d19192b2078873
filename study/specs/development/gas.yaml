# UCI Gas Sensor Array Drift (Vergara et al., 2012), from study/prepare.py.
dataset: ../../../data/gas.csv
data: {label_column: gas, domain_column: batch}
algorithms: [erm, casn, casn-no-m, logistic]
seeds: [20, 21, 22]
search: {trials: 1}
keep: none
