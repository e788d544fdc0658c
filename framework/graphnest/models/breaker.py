"""A circuit breaker: after repeated failures, calls fail at once until a probe gets through."""

import math
import time

from graphnest.models.failures import CircuitOpen


class CircuitBreaker:
    def __init__(self, name: str, threshold: int, timeout: float) -> None:
        self._name, self._threshold, self._timeout = name, threshold, timeout
        self._failures = 0
        self._last_failure = -math.inf
        self._probing = False

    def admit(self) -> bool:
        """Let a call start, or raise `CircuitOpen`. True marks the one probe, which must call `probe_ended`."""
        if self._failures < self._threshold:
            return False
        wait = self._last_failure + self._timeout - time.monotonic()
        if wait > 0 or self._probing:
            seconds = max(1, math.ceil(wait))
            message = f"{self._name} failed {self._failures} times in a row, and is left alone for {seconds} s."
            raise CircuitOpen(message, retry_after=seconds)
        self._probing = True
        return True

    def probe_ended(self) -> None:
        self._probing = False

    def answered(self) -> None:
        self._failures = 0

    def failed(self, started: float) -> None:
        """Count a failure. Requests that were in flight together count once, so one burst cannot open the circuit."""
        if started >= self._last_failure:
            self._failures += 1
            self._last_failure = time.monotonic()
