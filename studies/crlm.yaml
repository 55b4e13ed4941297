# Geady 2024 on TCIA's Colorectal-Liver-Metastases: 197 patients, 10.9 GB to download.
name: crlm
extraction: geady
cohorts:
  crlm:
    source: {tcia: Colorectal-Liver-Metastases}
    rois: 'Tumor_\d+'   # the liver, its remnant and its vessels are segments too
    clinical:
      table: idc://colorectal_liver_metastases_clinical
      patient: dicom_patient_id
      time: overall_survival_months
      time_unit: months
      event: vital_status
      covariates: [age, sex, clinrisk_score]
      missing_values: [-999]
aggregation:
  cohort: crlm
  selection: geady  # the paper's steps; remove these two lines for the default, rank ridge
  learner: ridge_cox
