"""A model within each level of the clinical subgroups."""

import pandas as pd
from scipy import stats

from lesionwise.cohort.join import CohortData
from lesionwise.evaluation.accuracy import Predictions
from lesionwise.evaluation.scores import Evaluation


def subgroup_table(
    evaluation: Evaluation, name: str, volume: str, cohort: CohortData, predictions: Predictions
) -> pd.DataFrame:
    """Beside the model named `volume`, with a test of whether the model's score differs between levels."""
    rows, everyone = [], pd.Index(evaluation.data.patients.ids)
    for variable, column in cohort.as_written("subgroup").loc[predictions.patient_ids].items():
        levels = {level: (column == level).to_numpy() for level in sorted(column.dropna().unique())}
        risks = [predictions.risk[members] for members in levels.values()]
        p_value = stats.kruskal(*risks).pvalue if len(risks) > 1 and predictions.risk.std() else float("nan")
        for level, members in levels.items():
            among = everyone.isin(predictions.patient_ids[members]) & (evaluation.data.cohorts == cohort.name)
            score = evaluation.score(name, among, {"volume": volume})
            rows.append({"variable": variable, "level": level, "model": name, **score.row(), "risk_differs_p": p_value})
    return pd.DataFrame(rows)
