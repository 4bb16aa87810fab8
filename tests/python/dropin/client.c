/* Opens each library that its arguments name, and prints the version that the last one reports,
 * then whether a handle can be made. With LINKED, it uses the library that it was linked with. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

size_t cudnnGetVersion(void);
int cudnnCreate(void** handle);
int cudnnDestroy(void* handle);

int main(int count, char** names) {
  void* library = NULL;
  for (int i = 1; i < count; ++i) {
    library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) return puts(dlerror());
  }
#ifdef LINKED
#define FIND(name) name
#else
#define FIND(name) ((__typeof__(name)*)dlsym(library, #name))
#endif
  void* handle = NULL;
  const int status = FIND(cudnnCreate)(&handle);
  Dl_info place;
  dladdr(FIND(cudnnCreate), &place);
  const int is_dropin = dlsym(dlopen(place.dli_fname, RTLD_NOW), "sailfin_is_dropin") != NULL;
  printf("%s %zu %d\n", is_dropin ? "sailfin" : "bypassed", FIND(cudnnGetVersion)(), status);
  return FIND(cudnnDestroy)(handle);
}
