"""The immutable fitted model, which prediction, export and serialization read."""
