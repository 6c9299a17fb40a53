"""How many rows go in one call: bounded by rows and bytes, and sized by time."""

_FIRST_ROWS = 64
_TARGET_S = 2.0


class BatchSize:
    def __init__(self, max_rows: int, max_bytes: int, timeout_s: float) -> None:
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self._target_s = min(_TARGET_S, timeout_s / 10)
        self.rows = min(max_rows, _FIRST_ROWS)

    def rows_of(self, row_bytes: int) -> int:
        return 1 if self.rows == 1 else max(1, min(self.rows, self._max_bytes // max(1, row_bytes)))

    def answered(self, rows: int, seconds: float) -> None:
        fitting = rows * self._target_s / max(seconds, 1e-6)
        if seconds < self._target_s:
            self.rows = min(self._max_rows, max(self.rows, int(min(fitting, rows * 8))))
        elif seconds > 2 * self._target_s:
            self.rows = max(1, min(self.rows, int(max(fitting, rows / 2))))

    def too_large(self, rows: int) -> None:
        self.rows = max(1, min(self.rows, rows // 2))
