"""The output's type: what to ask a model for, how to read its answer, and the column it makes."""

from rowcall.returns.faults import Unparsable
from rowcall.returns.forms import parse_returns, returns_of, storable_returns
from rowcall.returns.output import Returns

__all__ = ["Returns", "Unparsable", "parse_returns", "returns_of", "storable_returns"]
