"""The parts of `halftile.torch`."""
