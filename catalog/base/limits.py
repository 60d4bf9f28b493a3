"""Every size and time limit. docs/reference.md states them for users."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

DOCUMENT_BYTES = 16 * MIB  # manifests, checksums, indexes, recipes and TOML files
COMPILE_COMMANDS_BYTES = 512 * MIB
SAVED_AUDIT_BYTES = 512 * MIB
API_PAGE_BYTES = 128 * MIB  # one page lists 100 releases with all their assets
API_PAGES = 1000
ASSET_BYTES = 2 * GIB  # GitHub's own cap
SEARCH_SPACE_BYTES = 16 * MIB  # an open `.bin`, both packed and unpacked
ACF_BYTES = 64 * MIB
ACF_PACK_BYTES = GIB
SOURCE_BYTES = 256 * MIB
JOURNAL_BYTES = GIB
JOURNAL_LINE_BYTES = 16 * MIB
OUTPUT_BYTES = 64 * MIB  # what a program may print to each of its two streams
NESTING = 100  # levels of arrays, tables and dotted keys in a TOML file
ARRAY_DIMENSIONS = 32  # the most that every supported NumPy takes
KEPT_CUBIN_BYTES = 128 * MIB  # what a search holds on to, so that finalists need no second compile
ARRAY_ELEMENTS = 8 * GIB  # in one array of a launch file
CAPTURE_BYTES = 8 * GIB  # the memory that one captured launch may reach, by default
GRAPH_COPY_BYTES = 64 * GIB  # what capturing a kernel may copy over all the launches of its graph
HOT_KERNELS = 24  # how many of a program's kernels are captured, by default
ARCHIVE_BYTES = 64 * GIB
ARCHIVE_DIRECTORY_BYTES = 16 * MIB  # about 100,000 files
AUDITED_ZIP_BYTES = 32 * GIB  # one wheel or zip, unpacked, with the zips inside it
AUDITED_ZIP_MEMBERS = 200_000
AUDITED_ZIP_DEPTH = 3
AUDITED_TABLE_BYTES = 128 * MIB  # a host object's table of sections, or their names
AUDITED_CODE_BYTES = GIB  # one cubin or PTX module
# Without --strict, an audit skips some slow searches of one file's cubins for an advisory's
# instructions, and says "possibly". It skips none that could change the exit status.
OPTIONAL_DISASSEMBLY_BYTES = 16 * MIB  # past this, it searches only for what can fail the audit
DISASSEMBLY_BYTES = 128 * MIB  # past this, not at all if another advisory fails the file anyway
NAME_CHARACTERS = 200
REASON_CHARACTERS = 1000  # of a withdrawal
NOTES_CHARACTERS = 20_000  # a maintainer's own, which must fit beside the generated ones
RELEASE_FILES = 1000  # GitHub's own cap
CHUNK_BYTES = MIB
FRESH_ADVISORY_DAYS = 90  # older data draws a warning

CONNECT_SECONDS = 10.0
STALL_SECONDS = 30.0  # a transfer must deliver STALL_BYTES in each such period
STALL_BYTES = 30 * KIB
UPLOAD_SECONDS = 600.0
HTTP_TRIES = 4
RETRY_PAUSE_SECONDS = 0.5  # doubles with each try
CLIENT_WAIT_SECONDS = 30.0  # a longer Retry-After is reported rather than waited for
UNSTATED_WAIT_SECONDS = 60.0  # what GitHub asks for after a rate limit that names no time
PUBLISHER_TRIES = 6
PUBLISHER_WAIT_SECONDS = 900.0
PARALLEL_DOWNLOADS = 16

COMPILE_SECONDS = 600.0
PROBE_SECONDS = 120.0
INSTALL_SECONDS = 3600.0
CANDIDATE_SECONDS = 60.0  # the least time that a candidate gets, unless --timeout is given
MACHINE_FAULT_PAUSES = (0.5, 2.0)  # seconds before each new try of a candidate that met a full disk
LONGEST_WAIT_SECONDS = 2_000_000.0  # 23 days; the system call takes no more
WORKER_START_SECONDS = 300.0
ABANDONED_SECONDS = 86_400.0  # an older partial file has no process writing it
