"""End a stream of text before the first stop string, as the C decoder does."""

from collections.abc import Sequence

from edgellm.errors import InputError

MAX_STOP_BYTES = 32  # EDGELLM_MAX_STOP_SIZE


class StopScanner:
    """Holds back text that may be the beginning of a stop string, until that is known."""

    def __init__(self, stops: Sequence[str], max_bytes: int = MAX_STOP_BYTES) -> None:
        for stop in stops:
            if not 0 < len(stop.encode(errors="replace")) <= max_bytes:
                raise InputError(
                    f"The stop string {stop[:40]!r} must have 1 to {max_bytes} bytes. "
                    "Give its beginning only.",
                    param="stop",
                )
        self._stops = stops
        self._held = ""
        self.stopped = False

    def push(self, text: str) -> str:
        """The text that is now known to come before any stop string."""
        if self.stopped or not self._stops:
            return "" if self.stopped else text
        held = self._held + text
        found = [(at + len(stop), at) for stop in self._stops if (at := held.find(stop)) >= 0]
        if found:
            self.stopped, self._held = True, ""
            return held[: min(found)[1]]
        open_ends = (
            at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in self._stops)
        )
        cut = next(open_ends, len(held))
        self._held = held[cut:]
        return held[:cut]

    def flush(self) -> str:
        """What was held back when the stream ended."""
        held, self._held = self._held, ""
        return held
