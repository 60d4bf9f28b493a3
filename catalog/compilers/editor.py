"""Write PTX controls into one kernel. Everything else in the module stays as it is."""

from collections.abc import Iterator

from catalog.base.errors import InputError
from catalog.code.ptx import Access, Function, Module
from catalog.schema.descriptions import Controls, describe, split_key
from catalog.schema.space import Value
from catalog.schema.versions import natural_key

Splice = tuple[int, int, str]

HINTS = {  # control: the instruction that it edits, and its qualifier
    "ptx.load-cache": ("ld", "{}"),
    "ptx.store-cache": ("st", "{}"),
    "ptx.load-eviction": ("ld", "L1::{}"),
    "ptx.store-eviction": ("st", "L1::{}"),
    "ptx.l2-prefetch": ("ld", "L2::{}B"),
}
DECLARE_BLOCK = {"ptx.maxntid", "ptx.minnctapersm", "ptx.enable_smem_spilling"}
_BODY_PRAGMAS = ("enable_smem_spilling", "mma_throughput")
_CACHE_OPERATORS = {"ca", "cg", "cs", "lu", "cv", "wb", "wt"}
_PREFETCH_SIZES = {"L2::64B", "L2::128B", "L2::256B"}


def edit(
    module: Module, entries: list[Function], controls: Controls, block: int | None, newest: str
) -> str:
    """Apply the PTX controls among `controls`, for a ptxas that reads PTX up to `newest`."""
    chosen = {key: value for key, value in controls.items() if "ptx" in describe(key, value).stages}
    splices = [
        splice
        for entry in entries
        for splice in (
            *_directives(entry, chosen, block),
            *_pragmas(entry, chosen),
            *_hints(entry, chosen),
        )
    ]
    # Pragmas and hints need a version that knows them, and an older ptxas one that it knows.
    needs_newest = any(key[4:] in _BODY_PRAGMAS or split_key(key)[0] in HINTS for key in chosen)
    if needs_newest or natural_key(module.version[1]) > natural_key(newest):
        splices.append((*module.version.span(1), newest))
    pieces, position = [], 0
    for start, end, text in sorted(splices):
        pieces += [module.text[position:start], text]
        position = end
    return "".join(pieces) + module.text[position:]


def declared_block(entry: Function, controls: Controls, block: int | None) -> int | None:
    """The largest block that the kernel's directives allow once it is edited."""
    if entry.directive("reqntid") or DECLARE_BLOCK.isdisjoint(controls):
        return entry.block_bound
    return block or entry.block_bound


def _directives(entry: Function, chosen: Controls, block: int | None) -> Iterator[Splice]:
    wanted = {
        name: chosen[f"ptx.{name}"]
        for name in ("maxnreg", "minnctapersm")
        if f"ptx.{name}" in chosen
    }
    # Each of these two limits registers, and the tighter would win over the chosen one.
    replaced = {"maxnreg", "minnctapersm"} if wanted else set()
    if not DECLARE_BLOCK.isdisjoint(chosen) and not entry.directive("reqntid"):
        if block:
            wanted = {"maxntid": f"{int(block)}, 1, 1", **wanted}
            replaced.add("maxntid")
        elif not entry.block_bound:
            raise InputError(
                f"Launch bounds for {entry.signature} need its block size. Give --block."
            )
    yield from ((*match.span(), "") for match in entry.directives if match[1] in replaced)
    lines = [f".{name} {value}" for name, value in wanted.items()]
    # In the header it covers the whole kernel; at the top of the body it would do nothing.
    if "ptx.nounroll" in chosen and not _has_pragma(entry, entry.header, "nounroll"):
        lines.append('.pragma "nounroll";')
    if lines:
        yield entry.header[1], entry.header[1], "\n" + "\n".join(lines) + "\n"


def _pragmas(entry: Function, chosen: Controls) -> Iterator[Splice]:
    for name in _BODY_PRAGMAS:
        if f"ptx.{name}" in chosen and not _has_pragma(entry, entry.body, name):
            yield entry.body[0], entry.body[0], f'\n\t.pragma "{name}";'


def _has_pragma(entry: Function, span: tuple[int, int], name: str) -> bool:
    position, text = span[0], entry.module.text
    while (position := entry.module.code.find(".pragma", position, span[1]) + 1) > 0:
        if f'"{name}"' in text[position : entry.module.code.find(";", position)]:
            return True
    return False


def _hints(entry: Function, chosen: Controls) -> Iterator[Splice]:
    # Sorted, so that a hint for one pointer comes after the same hint for all, and overrides it.
    hints = [(*split_key(key), chosen[key]) for key in sorted(chosen) if split_key(key)[0] in HINTS]
    for access in entry.accesses if hints else ():
        values = {
            name: value
            for name, pointer, value in hints
            if HINTS[name][0] == access.operation and pointer in (None, *access.pointers)
        }
        if added := [HINTS[n][1].format(v) for n, v in values.items() if _takes(access, n, v)]:
            yield *access.span, "".join(f".{word}" for word in _with(access.qualifiers, added))


def _takes(access: Access, name: str, value: Value) -> bool:
    """Whether a hint can join the qualifiers that the kernel's author chose."""
    own = set(access.qualifiers)
    if name == "ptx.l2-prefetch":
        return own.isdisjoint(_PREFETCH_SIZES)
    has_policy = own & _CACHE_OPERATORS or any(q.startswith(("L1::", "L2::evict")) for q in own)
    return not has_policy and not ("nc" in own and value in ("lu", "cv"))


def _with(qualifiers: tuple[str, ...], added: list[str]) -> list[str]:
    """The qualifiers in the order of the PTX grammar."""

    def rank(word: str) -> int:
        groups = [
            word in ("weak", "global"),
            word in _CACHE_OPERATORS,
            word == "nc",
            word.startswith("L1::"),
            word.startswith("L2::") and word not in _PREFETCH_SIZES,
            word in _PREFETCH_SIZES,
        ]
        return groups.index(True) if any(groups) else len(groups)

    return sorted([*qualifiers, *added], key=rank)
