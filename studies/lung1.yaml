# TCIA's NSCLC-Radiomics (Lung1): 422 patients with one tumour each, under CC BY-NC 3.0.
# Save the collection's clinical table from its TCIA page as data/lung1_clinical.csv.
name: lung1
extraction: geady
cohorts:
  lung1:
    source: {tcia: NSCLC-Radiomics}
    rois: GTV-1
    select: {mask_type: RTSTRUCT}   # the SEG holds the same tumour
    clinical:
      table: data/lung1_clinical.csv
      patient: PatientID
      time: Survival.time
      time_unit: days
      event: deadstatus.event
      covariates: [age, gender, Overall.Stage]
aggregation:
  cohort: lung1
  methods: [largest]
  min_lesions: [1]
