# The layer that uses host memory when the device is full.
