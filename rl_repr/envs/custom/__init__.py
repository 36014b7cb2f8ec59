"""Support for any Gymnasium environment: a user's own, named as `module:Id`, or a toy task."""
