"""What runs beside the data. Nothing here sends a row anywhere."""
