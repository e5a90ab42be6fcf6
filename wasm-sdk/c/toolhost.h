// The toolhost SDK for C. A tool defines tool_call:
//
//   void tool_call(const th_json *input) {
//     th_open_object(NULL);
//     th_put_format("greeting", "Hello, %s!", th_string(th_get(input, "name"), "world"));
//     th_close();
//   }
//
// Every call starts from the state that the constructors left, so nothing needs freeing, and a
// function marked __attribute__((constructor)) costs no call anything. stdout and stderr are the log.
#ifndef TOOLHOST_H
#define TOOLHOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TH_FORMAT(at) __attribute__((format(printf, at, (at) + 1)))

// Input

typedef enum { TH_NULL, TH_FALSE, TH_TRUE, TH_NUMBER, TH_STRING, TH_ARRAY, TH_OBJECT } th_type;

typedef struct th_json th_json;
struct th_json {
  th_type type;
  const char *text; // a string's UTF-8, with a NUL after it; or a number as it was written, with none
  size_t length;    // the bytes of text, or the members of an array or an object
  const char *key;  // in an object, the member's name
  size_t key_length;
  const th_json *first, *next; // for (const th_json *v = list->first; v; v = v->next)
};

// The tool. Its result is what it has written with th_put and th_open when it returns.
void tool_call(const th_json *input);

// Returns NULL unless text is one JSON value, nested at most 1,000 deep.
const th_json *th_parse(const char *text, size_t length);

// Returns NULL if there is no such member, or object is NULL or no object.
const th_json *th_get(const th_json *object, const char *key);

// These return fallback if value is NULL or null. They end the call with invalid_input
// if the C type cannot hold it, as with a fraction for th_int or a NUL for th_string.
const char *th_string(const th_json *value, const char *fallback);
int64_t th_int(const th_json *value, int64_t fallback);
double th_double(const th_json *value, double fallback);
bool th_bool(const th_json *value, bool fallback);

// Output. Inside an object, key names the member. Anywhere else it is NULL.

void th_open_object(const char *key);
void th_open_array(const char *key);
void th_close(void);
void th_put_string(const char *key, const char *text);
void th_put_text(const char *key, const char *text, size_t length);
void th_put_format(const char *key, const char *format, ...) TH_FORMAT(2);
void th_put_int(const char *key, int64_t value);
void th_put_double(const char *key, double value);
void th_put_bool(const char *key, bool value);
void th_put_null(const char *key);
void th_put_json(const char *key, const th_json *value);

// Returns the JSON written so far, such as a request's body, and starts again. length may be NULL.
char *th_take(size_t *length);

// Errors and the log

// Ends the call with invalid_input. Say what to change: a model reads this to mend its call.
_Noreturn void th_invalid(const char *format, ...) TH_FORMAT(1);
// Ends the call with tool_error.
_Noreturn void th_fail(const char *format, ...) TH_FORMAT(1);
// Adds a line to the log.
void th_log(const char *format, ...) TH_FORMAT(1);
// Like malloc, but ends the call with memory_limit instead of returning NULL.
void *th_alloc(size_t size) __attribute__((returns_nonnull));

// HTTP, under the manifest's grants.egress

typedef struct {
  const char *name, *value;
} th_header;

typedef struct {
  const char *method; // NULL means GET
  const char *url;
  const th_header *headers;
  size_t header_count;
  const void *body;
  size_t body_length;
  uint32_t timeout_ms; // 0 means as long as the host allows
} th_request;

typedef struct {
  // NULL if a server answered. Otherwise "denied", "limit", "timeout" or "failed", and body says why.
  const char *failure;
  int status;
  const th_header *headers;
  size_t header_count;
  const char *body; // with a NUL after it
  size_t body_length;
} th_response;

// Makes one request. It follows no redirect.
th_response th_http(const th_request *request);

// Returns the first header of that name, in any case, or NULL.
const char *th_response_header(const th_response *response, const char *name);

#endif
