"""Header records to device rows: one for each local device and short period."""
