"""Examples to batches, and the settings that training starts from."""
