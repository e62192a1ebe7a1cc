# The layer whose memory can sleep.
