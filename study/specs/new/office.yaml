# Office-Caltech as SURF features (Gong et al., 2012), from study/prepare.py.
dataset: ../../../data/office.npz
algorithms: [erm, casn, casn-no-m, majority, logistic]   # Boosting is too slow on 800 features.
seeds: [20, 21, 22, 23, 24]
keep: none
