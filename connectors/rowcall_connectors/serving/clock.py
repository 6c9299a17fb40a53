"""An instant as the time on a zone's clocks, since a model's times have no zone."""

from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# A day inside the years that Python knows. Further out, the nearest offset stands.
_FIRST_SECOND, _LAST_SECOND = -62_135_510_400, 253_402_214_399


def zone_named(name: str) -> tzinfo:
    """From either of Arrow's spellings: a region, or an offset such as +05:30."""
    if name.startswith(("+", "-")):
        return datetime.strptime(name, "%z").tzinfo or timezone.utc
    return timezone.utc if name == "UTC" else ZoneInfo(name)


def clock_times(instants: pa.Array, zone: tzinfo) -> pa.Array:
    """Of microseconds. Arrow's own conversion knows no summer time after 2037."""
    micros = instants.cast(pa.int64()).fill_null(0).to_numpy()
    offsets = [zone.utcoffset(None)]
    if offsets == [None]:
        seconds = (micros // 10**6).clip(_FIRST_SECOND, _LAST_SECOND).tolist()
        offsets = [(_EPOCH + timedelta(0, each)).astimezone(zone).utcoffset() for each in seconds]
    shift = pa.array(offsets, pa.duration("us")).cast(pa.int64()).to_numpy()
    return pa.array(micros + shift, pa.timestamp("us"), mask=np.asarray(instants.is_null()))
