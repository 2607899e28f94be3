"""Explanations, reports and exports, for the command line and the web."""
