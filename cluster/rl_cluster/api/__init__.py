"""The command line's verbs as Python functions."""
