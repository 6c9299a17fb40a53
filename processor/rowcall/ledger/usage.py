"""Learns from the endpoint's own counts how many tokens a call will use."""

import math

import msgspec

_CALLS_REMEMBERED = 500
_FEWEST_CALLS = 16
_MARGIN = 0.02
_DEVIATIONS = 3


class Usage(msgspec.Struct):
    """A line through recent calls: tokens used, against tokens guessed from the text.

    A call weighs as much as it lasted, since those in flight at any moment are the longer ones.
    """

    calls: int = 0
    seconds: float = 0
    calls_open: float = 0
    """Over all tasks, as of the last trade."""
    seconds_open: float = 0
    """How long those have lasted so far, added up."""
    weight: float = 0
    guessed: float = 0
    used: float = 0
    guessed_variance: float = 0
    used_variance: float = 0
    covariance: float = 0

    def learn(self, guessed: float, used: float, seconds: float) -> None:
        self.calls += 1
        self.seconds += seconds
        self.weight = self.weight * (1 - 1 / _CALLS_REMEMBERED) + seconds
        share = seconds / self.weight
        across, up = guessed - self.guessed, used - self.used
        self.guessed += share * across
        self.used += share * up
        self.guessed_variance = (1 - share) * (self.guessed_variance + share * across * across)
        self.used_variance = (1 - share) * (self.used_variance + share * up * up)
        self.covariance = (1 - share) * (self.covariance + share * across * up)

    def forecast(self, guessed: float, most: float) -> tuple[float, float]:
        """A call's expected tokens, and how many to reserve for it."""
        if self.calls < _FEWEST_CALLS:
            return guessed, most
        # Where prompts have hardly differed, a token more guessed is taken for a token more used.
        prior = self.used_variance / 16 + 1
        slope = max(0, (self.covariance + prior) / (self.guessed_variance + prior))
        expected = max(1, self.used + slope * (guessed - self.guessed))
        unexplained = self.used_variance - 2 * slope * self.covariance
        deviation = math.sqrt(max(0, unexplained + slope**2 * self.guessed_variance))
        # The errors of many calls mostly cancel, while among a few, one long answer tells.
        among = self.calls_open + 1
        chance = _DEVIATIONS * deviation * (1 / math.sqrt(among) + 1 / among)
        # A prompt longer than any seen may be of any kind.
        unseen = max(0, guessed - self.guessed - _DEVIATIONS * math.sqrt(self.guessed_variance))
        # The first calls to end are those with the shortest answers.
        doubt = (self.seconds_open / (self.seconds_open + self.seconds)) ** 3
        enough = expected * (1 + _MARGIN) + chance + unseen + doubt * most
        return expected, min(most, enough)
