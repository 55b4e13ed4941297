# TCIA's NSCLC-Radiomics (Lung1): 422 patients with one tumour each, under CC BY-NC 3.0.
name: lung1
extraction: geady
cohorts:
  lung1:
    source: {tcia: NSCLC-Radiomics}
    rois: GTV-1
    select: {mask_type: RTSTRUCT}   # the SEG holds the same tumour
    clinical:
      table: idc://nsclc_radiomics_clinical
      patient: dicom_patient_id
      time: survivaltime
      time_unit: days
      event: deadstatusevent
      covariates: [age, gender, overallstage]
aggregation:
  cohort: lung1
  methods: [largest]
  min_lesions: [1]
