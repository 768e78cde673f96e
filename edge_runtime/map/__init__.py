"""The page that shows tracks, from a file or live."""
