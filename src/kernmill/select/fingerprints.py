"""The digests that tie a recorded result to a binary, its launch and its verification settings."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..model.artifact import INDEX_LIMIT
from ..records.record import DeviceResult, Record
from ..util.files import digest, digest_json
from ..util.text import decode, encode
from ..verify.action import Verification
from .candidates import Candidate

_DIGITS = 12


def digest_references(paths: Collection[str], read: Callable[[str], bytes | None]) -> str:
    """Ignores line endings and byte order marks, which a checkout may change."""
    contents = {path: read(path) for path in sorted(paths)}
    return digest_json(
        {p: None if c is None else digest(encode(decode(c))) for p, c in contents.items()}
    )


def launch_digest(verification: Verification) -> str:
    """Leaves out the margin of INDEX_LIMIT, which only removes calls, and the empty axes that a
    formula takes without a listing, which are never timed. Results hold without both."""
    guards = [guard.replace(INDEX_LIMIT, "2 ** 31") for guard in verification.launch["guards"]]
    zeros = [axis for axis in verification.launch["zeros"] if axis not in verification.empty_calls]
    return digest_json({**verification.launch, "guards": guards, "zeros": zeros})[:_DIGITS]


def checks_digest(verification: Verification, references: str) -> str:
    # Committed records hold this digest, so the fields and their order must stay.
    rules = (
        verification.signature,
        verification.reference,
        verification.data,
        verification.tolerance,
        verification.atomic,
    )
    return digest_json([references, *rules])[:_DIGITS]


def timings_apply(result: DeviceResult, verification: Verification) -> bool:
    """Whether the result's timings are of this binary, with these guards and this geometry."""
    return (result.sha256, result.launch) == (verification.binary, launch_digest(verification))


def verification_applies(result: DeviceResult, verification: Verification, references: str) -> bool:
    """Whether it is the recorded result for this binary under the current verification settings.

    A condition that was appended to `requires` only removes calls, so a pass still holds. A failure
    does not, since it may have been on one of those calls.
    """
    requires = verification.signature["requires"]
    for count in range(len(requires), len(requires) - 1 if result.failure else -1, -1):
        earlier = replace(
            verification, signature={**verification.signature, "requires": requires[:count]}
        )
        if result.checks == checks_digest(earlier, references):
            return timings_apply(result, verification)
    return False


def space_digest(is_beam: bool, compared: Sequence[Candidate], absent: Collection[str] = ()) -> str:
    """A digest of the variants that a winner was chosen from. The `absent` could not be built."""
    space = digest_json([is_beam, sorted(candidate.id for candidate in compared)])[:8]
    return digest_json([space, sorted(absent)])[:8] if absent else space


def newcomers(record: Record, candidates: Sequence[Candidate]) -> list[str]:
    """The variants that the config has gained since the record's winners were chosen."""
    tuned = {(result.flavor, result.target) for result in record.results.values()}
    found: list[str] = []
    for flavor in sorted({flavor for flavor, _ in record.winners}):
        own = [c for c in candidates if c.flavor == flavor and (flavor, c.target) in tuned]
        if {(flavor, c.target) for c in own} != {each for each in tuned if each[0] == flavor}:
            continue  # `targets=` leaves out some of those that were timed
        shape, winner = next((s, w) for (of, s), w in record.winners.items() if of == flavor)
        compared = [candidate for candidate in own if shape in candidate.shapes] or own
        absent = [candidate.id for candidate in compared if candidate.id not in record.results]
        spaces = (False, compared), (True, compared), (False, compared, absent)
        if winner.space not in (space_digest(*space) for space in spaces):
            found += absent
    return found
