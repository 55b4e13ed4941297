# Geady 2024 on RADCURE: head and neck primaries with their nodes.
# The images are CONTROLLED: see "Controlled collections" in docs/tcia.md, and download them into data/radcure.
# Save the collection's clinical workbook from its TCIA page as data/radcure_clinical.xlsx.
name: radcure
extraction: geady
cohorts:
  radcure:
    source: {dicom: data/radcure}
    rois: 'GTVp|GTVn_.*'
    labels: {primary: GTVp}
    clinical:
      table: data/radcure_clinical.xlsx
      patient: patient_id
      time: Length FU
      time_unit: years
      event: Status
      event_values: [Dead]
      covariates: [Age, Sex, Stage]
aggregation:
  cohort: radcure
  selection: geady  # the paper's steps; remove these two lines for the default, rank ridge
  learner: ridge_cox
