"""Opens a model, on the simulator or a device, and uses it."""
