"""Triangle enumeration by the degree ordering of Schank and Wagner (2005)."""
