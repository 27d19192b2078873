# Daily weather from Weather Underground (R's mosaicData), from study/prepare.py.
dataset: ../../../data/rain.csv
data: {label_column: rain, domain_column: city}
algorithms: [erm, casn, casn-no-m, majority, logistic, boosting]
seeds: [20, 21, 22, 23, 24]
keep: none
