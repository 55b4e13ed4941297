"""Which outlines to show, the most suspect first."""

from dataclasses import dataclass

from lesionwise.results import Results

SHOWN = 48
_FEW_VOXELS = 30
_FAR = 5  # robust standard deviations


@dataclass(frozen=True)
class Card:
    pictures: dict[str, str]  # by the image's name
    patient_id: str
    lesion: str
    volume_ml: float
    doubts: list[str]


def gallery(results: Results) -> tuple[list[Card], int]:
    """The cards to show, and how many lesions are suspect in all."""
    cards = []
    for cohort in results.cohorts.values():
        lesions = cohort.lesions
        if not cohort.extracted.images or lesions.empty:
            continue
        deviation = (lesions["mean_intensity"] - lesions["mean_intensity"].median()).abs()
        described = lesions[["patient_id", "lesion", "volume_mm3", "voxel_count", "notes"]]
        far = (deviation > _FAR * 1.4826 * deviation.median()) & (len(lesions) >= 10)
        # One lesion from each patient comes before anyone's second.
        for row in (
            described.assign(far=far, rank=described.groupby("patient_id").cumcount())
            .sort_values("rank", kind="stable")
            .itertuples()
        ):
            doubts = [note.text for note in cohort.extracted.notes[row.patient_id, row.lesion] if note.is_doubt]
            doubts += [f"only {row.voxel_count} voxels"] * (row.voxel_count < _FEW_VOXELS)
            doubts += ["mean intensity far from the cohort's"] * row.far
            cards.append(
                Card(
                    {name: own.picture for name, own in cohort.extracted.images[row.patient_id, row.lesion].items()},
                    row.patient_id,
                    row.lesion,
                    row.volume_mm3 / 1000,
                    doubts,
                )
            )
    cards.sort(key=lambda card: -len(card.doubts))
    return cards[:SHOWN], sum(bool(card.doubts) for card in cards)
