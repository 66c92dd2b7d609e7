"""Number formats: their records, names and limits."""
