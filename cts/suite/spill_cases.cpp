// Host memory that stands in for the device's.
