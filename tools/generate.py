"""Write the generated files or, with --check, fail if any is out of date."""

import sys
from pathlib import Path

from fleetqueue.api import crds

ROOT = Path(__file__).parent.parent


def main() -> int:
    wanted = {ROOT / "crds" / name: text for name, text in crds.files().items()}
    extra = [path for path in (ROOT / "crds").glob("*") if path not in wanted]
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
