// Memory that sleeps.
