"""The model of a device. `machine` and `simulation` load SimPy, so import them only when needed."""
