"""Values made from their index: ranges and samples."""
