// Compiled once for each build of the library.
namespace lamina::sim {

extern const int kLibraryVersion;
const int kLibraryVersion = LAMINA_SIM_LIBRARY_VERSION;

}  // namespace lamina::sim
