from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
PRESETS = ROOT / "lesionwise" / "features" / "presets"
