"""Model settings. This code travels with a checkpoint, so it never imports the toolkit."""
