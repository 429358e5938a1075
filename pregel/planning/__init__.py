"""Calibration runs, forecasts, the choice of layout, and repartitioning."""
