"""Reading what users give `send`, `encode` and the rest. Each reader's library is imported on use."""
