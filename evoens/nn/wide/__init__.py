"""Wide networks, of 10,000 to 100,000 weights, trained in float32 by Adam on mini-batches.

Each column has a *table* of learned vectors, with one *slot* for each level or knot. A row's
vectors, side by side, are the input of a few dense *layers*.
"""
