"""Runs the load generator through the scenarios, and reports.  See bench/README.md."""
