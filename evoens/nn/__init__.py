"""Dense networks and their Levenberg-Marquardt trainer. Only training needs Numba."""
