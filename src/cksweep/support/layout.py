"""Where everything lies in a results folder. Each path is relative to it; docs/results.md describes them."""

from pathlib import Path

STORE = Path("store")
ASKED = STORE / "asked.json"
JOURNAL = "journal.jsonl"  # in a task's folder, beside its records
RECORD_NAMES = "[0-9a-f]*.json"
CACHE = Path("cache")
MERGED = Path("merged")
RECORDED = Path("recorded")

SWEEP = Path("sweep")
PLAN = SWEEP / "plan.json"
LOCK = SWEEP / "lock"
ASKED_LOCK = SWEEP / "asked.lock"
RECEIPTS = SWEEP / "done"
STAMP = SWEEP / "reported"
LOGS = Path("logs")

TABLES = Path("tables")
MAIN_TABLE = TABLES / "all.csv"
TRANSFER_TABLE = TABLES / "transfer.csv"
MODELS_TABLE = TABLES / "models.csv"
STUDY_TABLES = {name: TABLES / f"{name}.csv" for name in ("trials", "variants", "libraries")}
MARKDOWN_REPORT = Path("report.md")
HTML_REPORT = Path("report.html")


def task_folder(device_id: str, program: str, key: str) -> Path:
    return Path(STORE, device_id, program, key)


def transfers_file(device_id: str, digest: str) -> Path:
    """Returns the file of a device's transfers, for the set of winners that has this digest."""
    return Path(STORE, device_id, f"transfers-{digest}.json")


def winners_file(program: str) -> Path:
    return STORE / f"{program}.winners.jsonl"


def device_table(device_id: str) -> Path:
    return TABLES / f"{device_id}.csv"


# Patterns for Path.glob.
RECORDS = str(task_folder("*", "*", "*") / RECORD_NAMES)
TRANSFERS = str(transfers_file("*", "*"))


def has_results(path: Path) -> bool:
    return (path / PLAN).is_file() or any(path.glob(RECORDS))
