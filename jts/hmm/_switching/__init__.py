"""Markov-switching regressions and autoregressions."""
