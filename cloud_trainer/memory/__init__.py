"""What a track remembers: the network that reads its moving averages, and the filter after it."""
