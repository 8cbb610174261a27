"""Data for the web pages and JSON reports."""
