# Aerts 2014 on the public collections. As it stands it selects and fits the signature on Lung1.
# Validation and gene sets need data that cannot be downloaded without a person; their places are marked.
name: aerts
extraction: aerts
cohorts:
  lung1:
    source: {tcia: NSCLC-Radiomics}
    rois: GTV-1
    select: {mask_type: RTSTRUCT}   # the SEG holds the same tumour and is 14 times the download
    clinical:
      table: idc://nsclc_radiomics_clinical
      patient: dicom_patient_id
      time: survivaltime
      time_unit: days
      event: deadstatusevent
      stage: overallstage
      subgroups: [histology, clinicaltstage, clinicalnstage, clinicalmstage]

  rider:
    # The outlines are an analysis result, RIDER-LungCT-Seg.
    source: {tcia: RIDER Lung CT, via: idc, third_party: [rider_lungct_seg]}
    rois: 'GTVp_(test|retest)_man'
    replicates: 'GTVp_(test|retest)_man'
    select: {mask_type: RTSTRUCT}

  readers:
    source: {tcia: NSCLC-Radiomics-Interobserver1}
    rois: 'GTV-1vis-\d'
    replicates: 'GTV-1vis-(\d)'   # five outlines of one tumour
    select: {mask_type: RTSTRUCT}

  # CONTROLLED: HEAD-NECK-RADIOMICS-HN1. See "Controlled collections" in docs/tcia.md.
  # hn1:
  #   source: {dicom: data/hn1}
  #   rois: GTV-1
  #   select: {mask_type: RTSTRUCT}
  #   clinical:
  #     table: data/hn1_clinical.csv
  #     patient: id
  #     time: overall_survival_in_days
  #     time_unit: days
  #     event: event_overall_survival
  #     stage: ajcc_stage
  #     subgroups: [overall_hpv_p16_status, chemotherapy_given]

  # NO PUBLISHED MASKS: NSCLC-Radiomics-Genomics (Lung3). Bring your own outlines.
  # lung3:
  #   source: {dicom: data/lung3}
  #   rois: GTV-1

  # The paper's Lung2 and H&N2 are not public.

signature:
  train: lung1
  stability: {test_retest: rider, delineation: readers}
  # validate: [hn1]
  # expression:   # GEO GSE58661, with gene symbols in the first column and patient IDs as headers
  #   {cohort: lung3, table: data/lung3_expression.csv, gene_sets: data/go.gmt}
