"""The methods paragraph, for synthetic studies."""

from lesionwise.report.methods_text import methods_paragraphs
from tests.tabular import analyse, cohort, tables

QUICK = {"cohort": "a", "methods": "weighted_mean", "repeats": 1, "min_lesions": 1}


def test_the_methods_follow_the_papers_settings(tmp_path):
    settings = {"selection": "geady", "learner": "ridge_cox", "volume_correlation": 0.3, "selected_features": 4}
    results = analyse(tmp_path, cohorts={"a": cohort(tmp_path, "a", *tables(80))}, aggregation=QUICK | settings)
    paragraphs, references = methods_paragraphs(results)
    text = " ".join(paragraphs)
    assert "with volume over 0.3 were dropped, up to 4 were selected by mRMR" in text
    assert "normal scores" not in text
    assert "Geady 2024" in references
    assert len(results.analyses[0].comparison.models["main"].terms) == 4
    assert 0 < results.tables["volume_filter"]["dropped"].item() < 41
