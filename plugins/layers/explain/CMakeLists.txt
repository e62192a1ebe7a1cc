# The layer that keeps a history for the report on running out.
