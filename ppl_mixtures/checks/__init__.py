"""The posterior around a fit: calibrated draws, the cross-check, and the export to ArviZ."""
