"""Spreads a table's rows over chunks, threads, devices and processes."""
