// The part of Wasmtime's C API that the shim uses. cgo cannot include another
// module's headers, so it is declared here, and a test compiles the shim
// against the real ones to show that the two agree.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef WASMTIME_API_H
typedef struct wasm_functype_t wasm_functype_t;
typedef struct wasm_trap_t wasm_trap_t;
typedef struct wasmtime_caller wasmtime_caller_t;
typedef struct wasmtime_context wasmtime_context_t;
typedef struct wasmtime_error wasmtime_error_t;
typedef struct wasmtime_func wasmtime_func_t;
typedef struct wasmtime_linker wasmtime_linker_t;
typedef struct wasmtime_memory wasmtime_memory_t;
typedef struct wasmtime_store wasmtime_store_t;
typedef struct {
  size_t size;
  char *data;
} wasm_byte_vec_t;
typedef union {
  int64_t i64;
  uint8_t v128[16];
} wasmtime_val_raw_t;
#else
_Static_assert(sizeof(wasmtime_memory_t) == 24, "shim_guest holds a wasmtime_memory_t");
_Static_assert(offsetof(wasm_byte_vec_t, data) == sizeof(size_t), "a vector is a size and a pointer");
#endif
_Static_assert(sizeof(wasmtime_val_raw_t) == 16, "a raw value is 16 bytes");

wasmtime_error_t *wasmtime_linker_define_func_unchecked(
    wasmtime_linker_t *, const char *, size_t, const char *, size_t, const wasm_functype_t *,
    wasm_trap_t *(*)(void *, wasmtime_caller_t *, wasmtime_val_raw_t *, size_t), void *, void (*)(void *));
void wasmtime_store_epoch_deadline_callback(
    wasmtime_store_t *, wasmtime_error_t *(*)(wasmtime_context_t *, void *, uint64_t *, uint8_t *), void *,
    void (*)(void *));
void wasmtime_context_set_epoch_deadline(wasmtime_context_t *, uint64_t);
wasmtime_error_t *wasmtime_context_set_fuel(wasmtime_context_t *, uint64_t);
wasmtime_error_t *wasmtime_context_get_fuel(const wasmtime_context_t *, uint64_t *);
wasmtime_error_t *wasmtime_func_call_unchecked(wasmtime_context_t *, const wasmtime_func_t *, wasmtime_val_raw_t *,
                                               size_t, wasm_trap_t **);
uint8_t *wasmtime_memory_data(wasmtime_context_t *, const wasmtime_memory_t *);
size_t wasmtime_memory_data_size(const wasmtime_context_t *, const wasmtime_memory_t *);
wasm_trap_t *wasmtime_trap_new(const char *, size_t);
bool wasmtime_trap_code(const wasm_trap_t *, uint8_t *);
void wasm_trap_message(const wasm_trap_t *, wasm_byte_vec_t *);
void wasm_trap_delete(wasm_trap_t *);
wasmtime_error_t *wasmtime_error_new(const char *);
void wasmtime_error_message(const wasmtime_error_t *, wasm_byte_vec_t *);
void wasmtime_error_delete(wasmtime_error_t *);
void wasm_byte_vec_delete(wasm_byte_vec_t *);
