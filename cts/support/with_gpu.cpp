// Runs a command if there is an NVIDIA GPU, and otherwise exits with CTest's status for a skip.
#include <unistd.h>

#include <cstdio>
#include <lamina/host.hpp>

int main(int argc, char** argv) {
  constexpr int kSkip = 77;
  if (argc < 2) {
    std::fputs("Usage: with-gpu PROGRAM [ARGUMENT]...\n", stderr);
    return 2;
  }
  const lamina_plugin_t* cuda = nullptr;
  uint32_t count = 0;
  lamina_status_t status = lamina::api().plugin_find("cuda", &cuda);
  if (status == LAMINA_OK) status = cuda->count_devices(&count);
  if (status != LAMINA_OK) {
    const bool absent = status == LAMINA_UNAVAILABLE;
    std::printf("%s: %s\n", absent ? "skipped" : "failed", lamina::api().last_error());
    return absent ? kSkip : 1;
  }
  execv(argv[1], argv + 1);
  std::perror(argv[1]);
  return 1;
}
