"""What a reader has to know about a valid run, or about a comparison of two."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caveat:
    code: str  # for programs
    text: str  # for people
    # Whether the point is then no fair comparison, and so decides no claim.
    spoils: bool = True


BASELINE_IDLE = Caveat("baseline_idle", "baseline not saturated")
CLIENT_SATURATED = Caveat("client_saturated", "client saturated")
LINK_SATURATED = Caveat("link_saturated", "link saturated")
# These mean that the server did not set the pace. They spoil throughput, and not busy time.
PACING = (BASELINE_IDLE, CLIENT_SATURATED, LINK_SATURATED)
OVERCOMMITTED = Caveat("overcommitted", "more virtual CPUs than real ones")
SPINS = Caveat("spins", "a core spins, and counts as used", spoils=False)

COUNTERS = "counters"
# If FlexSC served little of a run, the code is this prefix and the library's `reason_code`.
UNUSED = "unused:"
LIGHT_LOAD = f"{UNUSED}light_load"
