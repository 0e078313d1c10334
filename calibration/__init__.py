"""What a real panel does to phase."""
