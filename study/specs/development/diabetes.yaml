# UCI Diabetes 130-US Hospitals (Strack et al., 2014): any readmission, by source of admission.
dataset: ../../../data/diabetes-130.csv.gz
data:
  label_column: readmitted
  positive: ["<30", ">30"]
  domain_column: admission_source_id
  min_domain_size: 1000   # Each source counts equally in training, so a tiny one would be memorised.
  group_column: patient_nbr
  ignore_columns: [encounter_id]
  missing: ["?"]
  categorical_columns: [admission_type_id, discharge_disposition_id, diag_1, diag_2, diag_3]
test_domains: [1, 7]   # Referrals and emergencies, the two largest.
metric: auroc   # The task is to rank patients by their risk.
algorithms: [erm, casn, casn-no-m, logistic]
seeds: [20, 21, 22]
search: {trials: 1}
keep: none
