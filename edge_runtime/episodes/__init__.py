"""Stretches of a track under one answer, and the events that begin and end them."""
