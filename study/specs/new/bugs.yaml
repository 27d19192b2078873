# The bug prediction data set (D'Ambros, Lanza and Robbes, 2010), from study/prepare.py.
dataset: ../../../data/bugs.csv
data: {label_column: buggy, domain_column: project}
metric: balanced_accuracy   # `casn init` proposes it, as only 16% of the examples have a bug.
algorithms: [erm, casn, casn-no-m, majority, logistic, boosting]
seeds: [20, 21, 22, 23, 24]
keep: none
