// Writing JSON.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static struct {
  char *text;
  size_t length, capacity;
  bool after_value;
  int depth;
  char closers[TH_MAX_DEPTH];
} out;

static void append(const char *data, size_t length) {
  if (length >= out.capacity - out.length) {
    out.capacity += length + out.capacity / 2 + 256;
    char *larger = realloc(out.text, out.capacity);
    if (!larger) abort();
    out.text = larger;
  }
  memcpy(out.text + out.length, data, length);
  out.length += length;
}

static void append_quoted(const char *text, size_t length) {
  static const char digits[] = "0123456789abcdef";
  append("\"", 1);
  size_t start = 0;
  for (size_t i = 0; i < length; i++) {
    unsigned char c = (unsigned char)text[i];
    if (c >= ' ' && c != '"' && c != '\\') continue;
    append(text + start, i - start);
    start = i + 1;
    if (c >= ' ' || c == '\n') {
      append((char[]){'\\', (char)(c == '\n' ? 'n' : c)}, 2);
    } else {
      append((char[]){'\\', 'u', '0', '0', digits[c >> 4], digits[c & 15]}, 6);
    }
  }
  append(text + start, length - start);
  append("\"", 1);
}

static void begin_member(const char *key, size_t length) {
  bool in_object = out.depth > 0 && out.closers[out.depth - 1] == '}';
  if (in_object && !key) th_fail("the tool wrote a member of an object with no key");
  if (!in_object && key) th_fail("the tool wrote the key \"%s\" outside an object; call th_open_object first", key);
  if (out.after_value && out.depth == 0) th_fail("the tool wrote two results; put them in an object or an array");
  if (out.after_value) append(",", 1);
  if (key) {
    append_quoted(key, length);
    append(":", 1);
  }
  out.after_value = true;
}

static void begin(const char *key) { begin_member(key, key ? strlen(key) : 0); }

static void put(const char *key, const char *token, size_t length) {
  begin(key);
  append(token, length);
}

static void open_with(const char *brackets) {
  if (out.depth == TH_MAX_DEPTH) th_fail("the tool wrote JSON that is nested more than %d deep", TH_MAX_DEPTH);
  append(brackets, 1);
  out.closers[out.depth++] = brackets[1];
  out.after_value = false;
}

void th_open_object(const char *key) {
  begin(key);
  open_with("{}");
}

void th_open_array(const char *key) {
  begin(key);
  open_with("[]");
}

void th_close(void) {
  if (out.depth == 0) th_fail("the tool called th_close with nothing open");
  append(&out.closers[--out.depth], 1);
  out.after_value = true;
}

void th_put_text(const char *key, const char *text, size_t length) {
  begin(key);
  append_quoted(text, length);
}

void th_put_string(const char *key, const char *text) {
  if (text) {
    th_put_text(key, text, strlen(text));
  } else {
    th_put_null(key);
  }
}

void th_put_format(const char *key, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = 0;
  char *text = th_format(&length, format, arguments);
  va_end(arguments);
  th_put_text(key, text, length);
  free(text);
}

void th_put_int(const char *key, int64_t value) {
  char text[20];
  size_t start = sizeof text;
  uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
  do {
    text[--start] = (char)('0' + rest % 10);
    rest /= 10;
  } while (rest > 0);
  if (value < 0) text[--start] = '-';
  put(key, text + start, sizeof text - start);
}

void th_put_double(const char *key, double value) {
  if (!isfinite(value)) th_fail("the tool's result holds %f, which JSON cannot", value);
  char text[32];
  for (int digits = 15; digits <= 17; digits++) {
    (void)snprintf(text, sizeof text, "%.*g", digits, value);
    if (strtod(text, NULL) == value) break;
  }
  put(key, text, strlen(text));
}

void th_put_bool(const char *key, bool value) { put(key, value ? "true" : "false", value ? 4 : 5); }

void th_put_null(const char *key) { put(key, "null", 4); }

static void append_json(const th_json *value) {
  static const char *const words[] = {[TH_NULL] = "null", [TH_FALSE] = "false", [TH_TRUE] = "true"};
  if (value->type <= TH_TRUE) {
    append(words[value->type], strlen(words[value->type]));
  } else if (value->type == TH_NUMBER) {
    append(value->text, value->length);
  } else if (value->type == TH_STRING) {
    append_quoted(value->text, value->length);
  } else {
    open_with(value->type == TH_OBJECT ? "{}" : "[]");
    for (const th_json *member = value->first; member; member = member->next) {
      begin_member(member->key, member->key_length);
      append_json(member);
    }
    th_close();
  }
}

void th_put_json(const char *key, const th_json *value) {
  begin(key);
  append_json(value ? value : &(th_json){.type = TH_NULL});
}

char *th_take(size_t *length) {
  if (out.depth > 0) th_fail("the tool left an object or an array open; call th_close");
  if (!out.after_value) th_put_null(NULL);
  if (length) *length = out.length;
  append("", 1);
  char *text = out.text;
  out.text = NULL;
  out.length = out.capacity = 0;
  out.after_value = false;
  return text;
}
