"""Sine, exponential and logarithm as polynomials, so that compiled loops over them vectorise.

The C library's functions do not vectorise. Outside the range where it is accurate, each function
here gives NaN, and the caller then falls back on the C library.
"""

import math

import numpy as np

from evoens.compiling import subroutine
from evoens.nn.intrinsics import polynomial
from evoens.nn.kernels import clipped_exp

# Pi in three parts. The first two have 33 bits, so their multiples up to 2^19 are exact.
_PI = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_ATANH = tuple(2 / (2 * k + 1) for k in range(10, -1, -1))
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@subroutine()
def sine(x: float, phase: float) -> float:
    """sin(x + phase pi) = (-1)^k sin(r), where x = (k - phase) pi + r and |r| <= pi / 2."""
    k = np.floor(x * (1 / math.pi) + (phase + 0.5))
    turns = k - phase
    r = ((x - turns * _PI[0]) - turns * _PI[1]) - turns * _PI[2]
    value = min(max(r * polynomial(_SINE, r * r), -1.0), 1.0)
    value = value if 2.0 * np.floor(0.5 * k) == k else -value
    return value if abs(x) < 1e6 else np.nan


@subroutine()
def exp(x: float) -> float:
    """exp(x) for |x| < 100, by the networks' `clipped_exp`."""
    return clipped_exp(x) if abs(x) < 100.0 else np.nan


@subroutine()
def log(x: float) -> float:
    """log(2^k m) = k log(2) + 2 atanh((m - 1) / (m + 1)), where sqrt(1/2) <= m < sqrt(2)."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    r = (m - 1.0) / (m + 1.0)
    value = np.int32(k) * math.log(2.0) + r * polynomial(_ATANH, r * r)
    return value if 1e-300 < x < 1e300 else np.nan
