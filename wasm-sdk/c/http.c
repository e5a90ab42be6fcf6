// HTTP through the import http_request. A message is a row of strings, each after its 4-byte length.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "internal.h"

TH_IMPORT(http_request)
size_t th_http_request(const void *request, size_t length, uint32_t timeout_ms, void *buffer, size_t capacity);

_Static_assert(sizeof(size_t) == 4, "a length is written as it lies in memory");
enum { PREFIX = sizeof(size_t), FIXED_STRINGS = 3 };

static char *put(char *at, const void *data, size_t length) {
  memcpy(at, &length, PREFIX);
  if (length > 0) memcpy(at + PREFIX, data, length);
  return at + PREFIX + length;
}

static char *put_string(char *at, const char *text) { return put(at, text, strlen(text)); }

static size_t length_at(const char *at) {
  size_t length = 0;
  memcpy(&length, at, PREFIX);
  return length;
}

// Moves the next string over its length, which makes room for a NUL.
static const char *take(char **at) {
  char *text = *at;
  size_t length = length_at(text);
  memmove(text, text + PREFIX, length);
  text[length] = '\0';
  *at += PREFIX + length;
  return text;
}

static size_t send_request(const th_request *request) {
  const char *method = request->method ? request->method : "GET", *url = request->url ? request->url : "";
  size_t size = FIXED_STRINGS * PREFIX + strlen(method) + strlen(url) + request->body_length;
  for (size_t i = 0; i < request->header_count; i++) {
    size += 2 * PREFIX + strlen(request->headers[i].name) + strlen(request->headers[i].value);
  }
  char *message = th_alloc(size);
  char *at = put(put_string(put_string(message, method), url), request->body, request->body_length);
  for (size_t i = 0; i < request->header_count; i++) {
    at = put_string(put_string(at, request->headers[i].name), request->headers[i].value);
  }
  size_t unread = th_http_request(message, size, request->timeout_ms, NULL, 0);
  free(message);
  return unread;
}

th_response th_http(const th_request *request) {
  size_t size = send_request(request), strings = 0;
  char *at = th_alloc(size);
  th_http_request(NULL, 0, 0, at, size);
  for (size_t offset = 0; offset < size; offset += PREFIX + length_at(at + offset)) strings++;

  th_response response = {.header_count = (strings - FIXED_STRINGS) / 2};
  response.status = (int)strtol(take(&at), NULL, 10);
  const char *failure = take(&at);
  response.failure = *failure ? failure : NULL;
  response.body_length = length_at(at);
  response.body = take(&at);
  th_header *headers = th_alloc(response.header_count * sizeof *headers);
  for (size_t i = 0; i < response.header_count; i++) {
    headers[i].name = take(&at);
    headers[i].value = take(&at);
  }
  response.headers = headers;
  return response;
}

const char *th_response_header(const th_response *response, const char *name) {
  for (size_t i = 0; i < response->header_count; i++) {
    if (strcasecmp(response->headers[i].name, name) == 0) return response->headers[i].value;
  }
  return NULL;
}
