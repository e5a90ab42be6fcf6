// The module's exports, errors and the log.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

TH_IMPORT(input_read) size_t th_input_read(void *buffer, size_t length);
TH_IMPORT(output_write) void th_output_write(const void *data, size_t length);
TH_IMPORT(fail) _Noreturn void th_end(int kind, const char *message, size_t length);

enum { TOOL_ERROR, INVALID_INPUT };
enum { PAGE = 64 << 10, HEADROOM = 4 << 20 };

void *th_alloc(size_t size) {
  void *memory = malloc(size ? size : 1);
  if (!memory) abort();
  return memory;
}

char *th_format(size_t *length, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int needed = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (needed < 0) abort();
  *length = (size_t)needed;
  char *text = th_alloc(*length + 1);
  (void)vsnprintf(text, *length + 1, format, arguments);
  return text;
}

static _Noreturn void end(int kind, const char *format, va_list arguments) {
  size_t length = 0;
  const char *message = th_format(&length, format, arguments);
  th_end(kind, message, length);
}

void th_invalid(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  end(INVALID_INPUT, format, arguments);
}

void th_fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  end(TOOL_ERROR, format, arguments);
}

void th_log(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vfprintf(stderr, format, arguments);
  va_end(arguments);
  (void)fputc('\n', stderr);
}

// Nothing flushes a buffer when a call ends or crashes.
__attribute__((constructor(101))) static void unbuffer(void) { (void)setvbuf(stdout, NULL, _IONBF, 0); }

__attribute__((export_name("toolhost_warm"))) int th_warm(uint64_t limit, int clock_reads, int random_reads) {
  if (clock_reads || random_reads) {
    th_log("A constructor read the clock or drew a random number, which every call would repeat; do that in tool_call.");
    return 1;
  }
  // A call that grows memory costs its instance, so the heap gets room now.
  uint64_t spare = (limit - (uint64_t)__builtin_wasm_memory_size(0) * PAGE) / 2;
  if (spare > PAGE) {
    void *volatile room = malloc(spare < HEADROOM ? (size_t)spare : HEADROOM);
    free(room);
  }
  return 0;
}

__attribute__((export_name("toolhost_call"))) void th_call(size_t length) {
  char *text = th_alloc(length + 1);
  text[th_input_read(text, length)] = '\0';
  const th_json *input = th_parse_in_place(text, length);
  if (!input) th_invalid("the input is not JSON, or is nested more than %d deep", TH_MAX_DEPTH);
  tool_call(input);
  const char *result = th_take(&length);
  th_output_write(result, length);
}
