"""Write the generated files or, with --check, fail if any is out of date."""

import sys
from pathlib import Path

import chart
import grafana
import reference
import unsupported

from fleetqueue.api import crds

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts" / "fleetqueue"
CRD_DIRECTORIES = (ROOT / "crds", CHART / "files" / "crds")


def generated() -> dict[Path, str]:
    return {
        **{home / name: text for name, text in crds.files().items() for home in CRD_DIRECTORIES},
        CHART / "files" / "generated.yaml": chart.facts(),
        CHART / "files" / "dashboard.json": grafana.dashboard(),
        CHART / "values.schema.json": chart.values_schema(),
        ROOT / "docs" / "configuration.md": reference.configuration(),
        ROOT / "docs" / "unsupported.md": unsupported.page(),
    }


def main() -> int:
    wanted = generated()
    extra = [path for home in CRD_DIRECTORIES for path in home.glob("*") if path not in wanted]
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    if "--check" in sys.argv:
        for path in stale + extra:
            print(f"{path.relative_to(ROOT)} is out of date; run `make generate`", file=sys.stderr)
        return 1 if stale or extra else 0
    for path in extra:
        path.unlink()
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(wanted[path])
    return 0


if __name__ == "__main__":
    sys.exit(main())
