"""Dense networks and their Levenberg-Marquardt trainer. A finished network needs no Numba."""
