"""Templates of `report.html` and `audit.html`. This directory is a package so that the wheel includes it."""
