"""Series, RTSTRUCT and SEG in; one image and its lesion masks out."""
