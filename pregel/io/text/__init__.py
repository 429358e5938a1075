"""Delimited text: layout inference on the driver, and parsing of byte ranges on the workers."""
