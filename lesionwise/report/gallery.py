"""Which outlines to show, the most suspect first."""

from dataclasses import dataclass

from lesionwise.results import Results
from lesionwise.review.doubts import doubts_in, urgency

SHOWN = 48


@dataclass(frozen=True)
class Card:
    pictures: dict[str, str]  # by the image's name
    patient_id: str
    lesion: str
    volume_ml: float
    doubts: list[str]


def gallery(results: Results) -> tuple[list[Card], int]:
    """The cards to show, and how many lesions are suspect in all."""
    ranked = []
    for cohort in results.cohorts.values():
        lesions, extracted = cohort.lesions, cohort.extracted
        if not extracted.images or lesions.empty:
            continue
        # One lesion from each patient comes before anyone's second.
        described = lesions[["patient_id", "lesion", "volume_mm3"]].assign(
            rank=lesions.groupby("patient_id").cumcount()
        )
        for row in described.sort_values("rank", kind="stable").itertuples():
            notes = extracted.notes[row.patient_id, row.lesion]
            pictures = {name: image.picture for name, image in extracted.images[row.patient_id, row.lesion].items()}
            doubts = [note.text for note in doubts_in(notes)]
            ranked.append((urgency(notes), Card(pictures, row.patient_id, row.lesion, row.volume_mm3 / 1000, doubts)))
    cards = [card for _, card in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
    return cards[:SHOWN], sum(bool(card.doubts) for card in cards)
