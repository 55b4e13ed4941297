"""Each patient's disease as a whole: how far it has spread, and its total uptake."""

import pandas as pd
import scipy

from lesionwise.features.collection import CENTROID_COLUMNS


def burden(lesions: pd.DataFrame) -> pd.DataFrame:
    """A row for each patient, with the columns that the lesion table allows. One unknown lesion leaves a gap."""
    patients = lesions.groupby("patient_id")
    table = pd.DataFrame(index=patients.size().index)
    if set(CENTROID_COLUMNS) <= set(lesions):
        centroids = (rows.to_numpy(float) for _, rows in patients[list(CENTROID_COLUMNS)])
        table["dmax_mm"] = [scipy.spatial.distance.pdist(points).max(initial=0) for points in centroids]
    for column in ("suv_max", "suv_peak"):
        if column in lesions:
            table[column] = patients[column].max(skipna=False)
    for column in ("mtv_ml", "tlg"):
        if column in lesions:
            table[f"total_{column}"] = patients[column].sum(skipna=False)
    return table
