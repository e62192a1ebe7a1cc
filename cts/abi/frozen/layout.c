/* Today's headers against the sizes, offsets and constants in a release's layout.inc. The
 * command line includes each header that the release had. */
#include <stdio.h>
#include <string.h>

static int changes;

static void expect(int holds, const char* claim) {
  if (holds) return;
  printf("no longer true: %s\n", claim);
  ++changes;
}

#define FIXED(type, size) expect(sizeof(type) == (size), #type " has " #size " bytes");
#define GROWS(type, size) expect(sizeof(type) >= (size), #type " has at least " #size " bytes");
#define FIELD(type, field, offset, size)                                           \
  expect(offsetof(type, field) == (offset) && sizeof(((type*)0)->field) == (size), \
         #type "." #field " has " #size " bytes at " #offset);
#define NUMBER(name, value) expect((uint64_t)(name) == (value), #name " is " #value);
#define TEXT(name, value) expect(strcmp(name, value) == 0, #name " is " #value);

int main(void) {
#include "layout.inc"
  return changes == 0 ? 0 : 1;
}
