"""A small typed client for `edge-runtime serve`."""

from edge_runtime.client.client import Client
from edge_runtime.client.events import Events
from edge_runtime.client.messages import Description, Results
from edge_runtime.client.stream import Stream
from edge_runtime.episodes.events import Event, Track
from edge_runtime.updates import Updates

__all__ = ["Client", "Description", "Event", "Events", "Results", "Stream", "Track", "Updates"]
