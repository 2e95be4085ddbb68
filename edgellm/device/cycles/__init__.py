"""The cycle model: turns what an emulator executes into the time that a chip would take."""
