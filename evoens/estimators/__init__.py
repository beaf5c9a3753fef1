"""What users call: check the parameters, run a search, keep the result.

Searches are imported inside `fit`, because they need Numba and predicting does not.
"""
