"""Where an encoder's work runs."""
