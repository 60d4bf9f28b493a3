"""How the tuner passes a candidate to the launcher inside a user's build, and hears back."""

from pathlib import Path

import msgspec

from catalog.base import files
from catalog.schema.recipe import Recipe

_REQUEST, _RECEIPT = "request.json", "receipt.json"


class Request(msgspec.Struct, frozen=True):
    source: str
    recipe: Recipe | None  # None: build the baseline


class Receipt(msgspec.Struct, frozen=True):
    command: list[str]
    cwd: str
    fingerprint: str | None


def send_request(folder: Path, request: Request) -> None:
    files.remove(folder / _RECEIPT)
    files.write_bytes(folder / _REQUEST, msgspec.json.encode(request))


def read_request(folder: Path) -> Request:
    return msgspec.json.decode(files.read_bytes(folder / _REQUEST), type=Request)


def send_receipt(folder: Path, receipt: Receipt) -> None:
    files.write_bytes(folder / _RECEIPT, msgspec.json.encode(receipt))


def read_receipt(folder: Path) -> Receipt | None:
    path = folder / _RECEIPT
    return msgspec.json.decode(files.read_bytes(path), type=Receipt) if path.exists() else None
