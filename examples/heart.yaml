# Heart disease in 920 patients of four hospitals, from a raw table with words and gaps.
# UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano, 1988), joined into one file with the
# columns id, hospital and disease (0 or 1).
dataset: ../data/heart.csv   # or use --set dataset=PATH
data:
  label_column: disease
  domain_column: hospital
  ignore_columns: [id]
metric: auroc   # The share of patients with the disease runs from 36% to 93% between hospitals.
