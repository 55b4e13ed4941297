"""Pictures of lesions: those in doubt first, and those of the highest and lowest risk."""

from dataclasses import dataclass

from lesionwise.cohort.lesions import MASK_VOLUME, LesionKey, LesionTable
from lesionwise.features.records import OnImage
from lesionwise.results import Results
from lesionwise.review.doubts import doubts_in, urgency

SHOWN = 48
_BARS_MM = (1, 2, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Picture:
    uri: str
    image: str  # its name, if the cohort has several
    bar_mm: int
    bar_percent: float  # of the picture's width

    @classmethod
    def of(cls, image: str, seen: OnImage) -> "Picture":
        bar = max((mm for mm in _BARS_MM if mm <= seen.picture_mm / 2.5), default=0)
        return cls(seen.picture, image, bar, round(100 * bar / (seen.picture_mm or 1), 1))


@dataclass(frozen=True)
class Card:
    pictures: list[Picture]
    patient_id: str
    lesion: str
    volume_ml: float
    doubts: list[str]

    @classmethod
    def of(cls, lesions: LesionTable, key: LesionKey, volume_mm3: float) -> "Card":
        pictures = [Picture.of(*on_image) for on_image in lesions.images[key].items()]
        doubts = [note.text for note in doubts_in(lesions.notes[key])]
        return cls(
            pictures, key.patient_id, " at ".join(filter(None, [key.lesion, key.visit])), volume_mm3 / 1000, doubts
        )


@dataclass(frozen=True)
class Gallery:
    shown: list[Card]
    lesions: int
    doubted: list[Card]


def gallery(results: Results) -> Gallery:
    ranked = []
    for lesions in (lesions for lesions in results.lesions.values() if lesions.images):
        # One lesion from each patient comes before anyone's second.
        turns = lesions.rows.groupby("patient_id").cumcount()
        for _, key, volume in sorted(zip(turns, lesions.keys, lesions.rows[MASK_VOLUME], strict=True)):
            ranked.append((urgency(lesions.notes[key]), Card.of(lesions, key, volume)))
    cards = [card for _, card in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
    return Gallery(cards[:SHOWN], len(cards), [card for card in cards if card.doubts])
