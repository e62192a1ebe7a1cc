// The text of the out-of-memory error: the verdict, and who holds what.
