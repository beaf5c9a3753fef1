"""Evolving features: formulas, rules and crossed levels that explain what a pool has missed."""
