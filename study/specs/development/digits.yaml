# scikit-learn's small digits (Alpaydin and Kaynak), turned by six angles.
dataset: rotated-digits
algorithms: [erm, casn, casn-no-m, logistic]
seeds: [20, 21, 22]
search: {trials: 1}
keep: none
