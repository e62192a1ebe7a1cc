/* Succeeds if the calls of early_caller.c did, and the library works afterwards too. */
#include <lamina/lamina.h>

extern int early_calls_worked;

int main(void) { return early_calls_worked && lamina_malloc(1, 0, NULL) != NULL ? 0 : 1; }
