lamina_add_plugin(explain SOURCES explain.cpp history.cpp reporter.cpp snapshot_file.cpp
                  LIBRARIES lamina_layers_common)

lamina_add_test(explain SOURCES explain_test.cpp)
