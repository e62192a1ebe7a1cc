/* For a test: a library whose constructor runs before liblamina's, as a preloaded one's may. */
#include <lamina/lamina.h>
#include <string.h>

LAMINA_EXPORT int early_calls_worked = 0;

__attribute__((constructor)) static void call_early(void) {
  lamina_free(&early_calls_worked, 0, 0, NULL);
  if (strstr(lamina_last_error(), "nothing was freed") == NULL) return;
  void* pointer = lamina_malloc(1000, 0, NULL);
  early_calls_worked = pointer != NULL;
  lamina_free(pointer, 1000, 0, NULL);
}
