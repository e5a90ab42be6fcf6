// Direct calls to Wasmtime's C API, for the path that every tool call takes.
// wasmtime-go's own Func.Call and callbacks allocate, and share a global lock.
#include <stddef.h>
#include <stdint.h>

// SHIM_MAX_VALUES bounds the arguments and the results of one call.
#define SHIM_MAX_VALUES 256

typedef struct {
  uint64_t fuel_left;
  void *trap, *error;
} shim_outcome;

typedef struct {
  void *data;
  size_t size;
} shim_bytes;

// A shim_guest is an instance, as its callbacks need it.
typedef struct {
  uintptr_t handle;
  void *context;
  uint64_t memory[3]; // a wasmtime_memory_t
} shim_guest;

// shim_define links entry index of the import table, and returns an error or NULL.
void *shim_define(void *linker, const char *module, const char *name, void *type, uintptr_t index);
void shim_watch_epoch(void *store);
shim_outcome shim_call(shim_guest *guest, void *func, uint64_t *stack, size_t count, uint64_t fuel);
shim_bytes shim_memory(shim_guest *guest);

// shim_consume frees an outcome's trap or error. It returns the trap's code, or -1,
// and a message that the caller frees.
int shim_consume(shim_outcome outcome, shim_bytes *message);
