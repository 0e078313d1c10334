"""Making ShuffleResnet's weights."""
