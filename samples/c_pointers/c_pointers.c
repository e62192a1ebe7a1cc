/* The pointer API: device memory by address, from the chain that LAMINA_CHAIN names.
 *
 *   cc c_pointers.c $(pkg-config --cflags --libs lamina) -Wl,-rpath,PREFIX/lib */
#include <lamina/lamina.h>
#include <stdio.h>

int main(void) {
  const size_t size = 1 << 20;

  void* data = lamina_malloc(size, /*device=*/0, /*stream=*/NULL);
  if (data == NULL) {
    fprintf(stderr, "%s\n", lamina_last_error());
    return 1;
  }
  /* Launch kernels on the stream here. The free takes effect after them. */
  lamina_free(data, size, 0, NULL);

  /* The same stream may have the memory again at once, with no wait and no call to the driver. */
  void* again = lamina_malloc(size, 0, NULL);
  const int reused = again == data;
  lamina_free(again, size, 0, NULL);
  puts(reused ? "the block was reused" : "the block was not reused");
  return reused ? 0 : 1;
}
