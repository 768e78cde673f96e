"""What makes an answer `unfamiliar`."""
