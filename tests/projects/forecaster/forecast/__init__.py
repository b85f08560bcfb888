"""Forecasts the next reading of a sensor."""
