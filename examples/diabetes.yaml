# Any readmission after 101,766 hospital stays, with the source of admission as the domain.
# UCI Diabetes 130-US Hospitals (Strack et al., 2014): its diabetic_data.csv, compressed or not.
dataset: ../data/diabetes-130.csv.gz   # or use --set dataset=PATH
data:
  label_column: readmitted
  positive: ["<30", ">30"]
  domain_column: admission_source_id
  min_domain_size: 100          # Seven sources have 16 stays or fewer.
  group_column: patient_nbr     # Many patients have several stays.
  ignore_columns: [encounter_id]
  missing: ["?"]
  categorical_columns: [admission_type_id, discharge_disposition_id, diag_1, diag_2, diag_3]
test_domains: [1, 7]            # Referrals and emergencies, the two largest.
