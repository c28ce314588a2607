"""Captures and Zeek logs to header records."""
