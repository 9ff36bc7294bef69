"""YAML presets for the trainer."""
