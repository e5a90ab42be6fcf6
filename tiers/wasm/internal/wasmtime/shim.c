//go:build cgo

#include "shim.h"

#include <string.h>

#include "api.h"

// These are in callbacks.go. Each returns 1 if the guest must end.
extern int toolhostImport(uintptr_t handle, uintptr_t index, uint64_t *values, size_t count, void *memory, size_t size);
extern int toolhostExpired(uintptr_t handle);

// A guest runs on its caller's thread and never calls another.
static _Thread_local shim_guest *running;

static wasm_trap_t *on_import(void *index, wasmtime_caller_t *caller, wasmtime_val_raw_t *raw, size_t count) {
  (void)caller;
  uint64_t values[SHIM_MAX_VALUES];
  for (size_t i = 0; i < count; i++) values[i] = raw[i].i64;
  shim_bytes memory = shim_memory(running);
  if (toolhostImport(running->handle, (uintptr_t)index, values, count, memory.data, memory.size))
    return wasmtime_trap_new("ended", sizeof "ended" - 1);
  if (count > 0) raw[0].i64 = values[0];
  return NULL;
}

static wasmtime_error_t *on_epoch(wasmtime_context_t *context, void *data, uint64_t *ticks, uint8_t *kind) {
  (void)context, (void)data;
  *ticks = 1;
  *kind = 0; // continue
  return running && toolhostExpired(running->handle) ? wasmtime_error_new("expired") : NULL;
}

void *shim_define(void *linker, const char *module, const char *name, void *type, uintptr_t index) {
  return wasmtime_linker_define_func_unchecked(linker, module, strlen(module), name, strlen(name), type, on_import,
                                               (void *)index, NULL);
}

void shim_watch_epoch(void *store) { wasmtime_store_epoch_deadline_callback(store, on_epoch, NULL, NULL); }

shim_outcome shim_call(shim_guest *guest, void *func, uint64_t *stack, size_t count, uint64_t fuel) {
  shim_outcome outcome = {0};
  wasmtime_val_raw_t raw[SHIM_MAX_VALUES];
  wasm_trap_t *trap = NULL;
  for (size_t i = 0; i < count; i++) raw[i].i64 = stack[i];
  if ((outcome.error = wasmtime_context_set_fuel(guest->context, fuel))) return outcome;
  wasmtime_context_set_epoch_deadline(guest->context, 1);

  running = guest;
  outcome.error = wasmtime_func_call_unchecked(guest->context, func, raw, count, &trap);
  running = NULL;

  outcome.trap = trap;
  wasmtime_context_get_fuel(guest->context, &outcome.fuel_left); // fails only where setting it does
  for (size_t i = 0; i < count; i++) stack[i] = raw[i].i64;
  return outcome;
}

shim_bytes shim_memory(shim_guest *guest) {
  const wasmtime_memory_t *memory = (const void *)guest->memory;
  size_t size = wasmtime_memory_data_size(guest->context, memory);
  return (shim_bytes){size ? wasmtime_memory_data(guest->context, memory) : NULL, size};
}

int shim_consume(shim_outcome outcome, shim_bytes *message) {
  wasm_byte_vec_t text;
  uint8_t code;
  int result = -1;
  if (outcome.trap) {
    if (wasmtime_trap_code(outcome.trap, &code)) result = code;
    wasm_trap_message(outcome.trap, &text);
    wasm_trap_delete(outcome.trap);
  } else {
    wasmtime_error_message(outcome.error, &text);
    wasmtime_error_delete(outcome.error);
  }
  char *copy = strndup(text.data, text.size);
  *message = (shim_bytes){copy, copy ? strlen(copy) : 0};
  wasm_byte_vec_delete(&text);
  return result;
}
