"""Chooses what to plot of a run, and draws it with Vega-Lite."""
