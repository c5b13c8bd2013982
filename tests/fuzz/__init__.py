"""Fuzz tests: any input gives a correct result or a clear error, and never a crash or a hang."""
