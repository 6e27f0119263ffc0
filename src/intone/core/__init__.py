"""What every stage shares: shapes, encodings, files and workers."""
