"""Inference options, calibration, tuned settings and the round-trip check. Importing these modules imports no torch."""
