"""The classes that users call. `fit` checks the parameters, runs an algorithm and keeps the result.

Algorithms are imported inside `fit`, because they need Numba and predicting does not.
"""
