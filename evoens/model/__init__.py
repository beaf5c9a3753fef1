"""Fitted models as plain data, with the code that predicts, explains, saves and exports them."""
