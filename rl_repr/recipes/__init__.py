"""The papers' settings and the presets, and how they combine with a user's."""
