# The top of the tree adds support/ and fakes/ earlier, since unit tests use them too.
add_subdirectory(suite)
add_subdirectory(abi)
add_subdirectory(stress)
add_subdirectory(system)
