import json
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "released/version1/bundle"


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
