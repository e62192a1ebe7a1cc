// The variables through which a job gets Lamina. Each function changes this process's own.
#pragma once

#include <string>

namespace lamina::run {

// Empty if it is not set.
std::string get_variable(const char* name);
void set_variable(const char* name, const std::string& value);

// Makes each Python process install Lamina in the frameworks that it imports.
void reach_frameworks();
// Lets the Python process that this one becomes say so if nothing used Lamina.
void begin_usage_log();
// Serves the vendors' allocation calls. Call it once LAMINA_CHAIN is settled.
void intercept_vendors();
void explain_exhaustion();
// Adds the debug layer to LAMINA_CHAIN, unless it is there.
void require_debug_layer();

}  // namespace lamina::run
