"""What receivers, archives and flight loggers write, as reports in known units."""
