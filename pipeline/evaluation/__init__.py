"""Comparing encoders on pictures, in simulation."""
