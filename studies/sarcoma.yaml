# PET/CT of TCIA's Soft-tissue-Sarcoma (Vallières et al. 2015): 51 patients, about 8 GB to download, under CC BY 3.0.
# Save the collection's clinical workbook from its TCIA page as data/INFOclinical_STS.xlsx.
name: sarcoma
cohorts:
  sarcoma:
    source: {tcia: Soft-tissue-Sarcoma}
    rois: GTV_Mass   # GTV_Edema is the tumour with its swelling
    select: {mask_description: RTstruct_CT}   # the PET and four MR series are outlined too
    images:
      ct: {modality: CT}
      pet: {modality: PT}
    clinical:   # disease-free survival, from diagnosis
      table: data/INFOclinical_STS.xlsx
      sheet: Clinical Information
      patient: Patient ID
      time: ['Time – diagnosis to outcome (days)', 'Time – diagnosis to last follow-up (days)']
      time_unit: days
      event: Outcome (recurrence, mets)
      event_values:
        [Mets – lungs, Mets – bones, Mets – arms, Mets – spine, Mets – abdomen, Recurrence – local, Recurrence – regional]
      censored_values: ['--']
      covariates: [Age, Sex]
aggregation:
  cohort: sarcoma
  methods: [largest]
  min_lesions: [1]
