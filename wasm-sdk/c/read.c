// Reading JSON. The NUL after the text stops every scan, as no token can hold one.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static void skip_space(char **at) {
  while (**at == ' ' || **at == '\n' || **at == '\r' || **at == '\t') ++*at;
}

static bool accept(char **at, char c) {
  if (**at != c) return false;
  ++*at;
  return true;
}

static bool accept_word(char **at, const char *word) {
  size_t length = strlen(word);
  if (strncmp(*at, word, length) != 0) return false;
  *at += length;
  return true;
}

static bool accept_digits(char **at) {
  const char *start = *at;
  while (**at >= '0' && **at <= '9') ++*at;
  return *at > start;
}

static bool accept_number(char **at) {
  accept(at, '-');
  if (!accept(at, '0') && !accept_digits(at)) return false;
  if (accept(at, '.') && !accept_digits(at)) return false;
  if (!accept(at, 'e') && !accept(at, 'E')) return true;
  if (!accept(at, '+')) accept(at, '-');
  return accept_digits(at);
}

// Returns the code unit of the \uXXXX at text, or -1.
static int32_t code_unit(const char *text) {
  if (text[0] != '\\' || text[1] != 'u') return -1;
  int32_t unit = 0;
  for (int i = 2; i < 6; i++) {
    int letter = text[i] | 0x20;
    if (text[i] >= '0' && text[i] <= '9') {
      unit = unit * 16 + text[i] - '0';
    } else if (letter >= 'a' && letter <= 'f') {
      unit = unit * 16 + letter - 'a' + 10;
    } else {
      return -1;
    }
  }
  return unit;
}

static char *put_utf8(char *out, int32_t point) {
  static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  *out++ = (char)(leads[more] | point >> 6 * more);
  while (more-- > 0) *out++ = (char)(0x80 | (point >> 6 * more & 0x3F));
  return out;
}

// Decodes the escape at *at to out, and returns the end of what it wrote, or NULL.
static char *unescape(char **at, char *out) {
  static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *name = memchr(names, (*at)[1], sizeof names - 1);
  if (name) {
    *at += 2;
    *out = meanings[name - names];
    return out + 1;
  }
  int32_t point = code_unit(*at);
  if (point < 0) return NULL;
  *at += 6;
  if (point >= 0xD800 && point < 0xE000) {
    int32_t low = point < 0xDC00 ? code_unit(*at) : -1;
    if (low < 0xDC00 || low >= 0xE000) return put_utf8(out, 0xFFFD);
    *at += 6;
    point = 0x10000 + (point - 0xD800) * 0x400 + low - 0xDC00;
  }
  return put_utf8(out, point);
}

// Decodes a string where it lies: no escape is shorter than what it stands for.
static bool read_string(char **at, const char **text, size_t *length) {
  if (!accept(at, '"')) return false;
  char *in = *at, *out = *at;
  while (*in != '"') {
    if ((unsigned char)*in < ' ') return false;
    if (*in != '\\') {
      *out++ = *in++;
      continue;
    }
    char *escape = in;
    out = unescape(&escape, out);
    if (!out) return false;
    in = escape;
  }
  *out = '\0';
  *text = *at;
  *length = (size_t)(out - *at);
  *at = in + 1;
  return true;
}

static th_json *new_value(void) {
  static th_json *block;
  static size_t left;
  if (left == 0) {
    left = 32;
    block = th_alloc(left * sizeof *block);
  }
  th_json *value = &block[--left];
  *value = (th_json){0};
  return value;
}

static bool read_value(char **at, th_json *value, int depth);

static bool read_members(char **at, th_json *parent, int depth) {
  char closer = parent->type == TH_OBJECT ? '}' : ']';
  if (depth > TH_MAX_DEPTH) return false;
  skip_space(at);
  if (accept(at, closer)) return true;
  const th_json **link = &parent->first;
  do {
    th_json *member = new_value();
    *link = member;
    link = &member->next;
    parent->length++;
    if (parent->type == TH_OBJECT) {
      skip_space(at);
      if (!read_string(at, &member->key, &member->key_length)) return false;
      skip_space(at);
      if (!accept(at, ':')) return false;
    }
    if (!read_value(at, member, depth)) return false;
    skip_space(at);
  } while (accept(at, ','));
  return accept(at, closer);
}

static bool read_value(char **at, th_json *value, int depth) {
  skip_space(at);
  switch (**at) {
  case '{':
  case '[':
    value->type = *(*at)++ == '{' ? TH_OBJECT : TH_ARRAY;
    return read_members(at, value, depth + 1);
  case '"':
    value->type = TH_STRING;
    return read_string(at, &value->text, &value->length);
  case 't':
    value->type = TH_TRUE;
    return accept_word(at, "true");
  case 'f':
    value->type = TH_FALSE;
    return accept_word(at, "false");
  case 'n':
    value->type = TH_NULL;
    return accept_word(at, "null");
  default:
    value->type = TH_NUMBER;
    value->text = *at;
    bool valid = accept_number(at);
    value->length = (size_t)(*at - value->text);
    return valid;
  }
}

const th_json *th_parse_in_place(char *text, size_t length) {
  char *at = text;
  th_json *value = new_value();
  if (!read_value(&at, value, 0)) return NULL;
  skip_space(&at);
  return at == text + length ? value : NULL;
}

const th_json *th_parse(const char *text, size_t length) {
  char *copy = memcpy(th_alloc(length + 1), text, length);
  copy[length] = '\0';
  const th_json *value = th_parse_in_place(copy, length);
  if (!value) free(copy);
  return value; // NOLINT(clang-analyzer-unix.Malloc): the value points into the copy
}

const th_json *th_get(const th_json *object, const char *key) {
  if (!object || object->type != TH_OBJECT) return NULL;
  size_t length = strlen(key);
  for (const th_json *member = object->first; member; member = member->next) {
    if (member->key_length == length && memcmp(member->key, key, length) == 0) return member;
  }
  return NULL;
}

static bool absent(const th_json *value) { return !value || value->type == TH_NULL; }

static _Noreturn void refuse(const th_json *value, const char *wanted) {
  if (value->key) th_invalid("\"%s\" must be %s", value->key, wanted);
  th_invalid("a value must be %s", wanted);
}

const char *th_string(const th_json *value, const char *fallback) {
  if (absent(value)) return fallback;
  if (value->type != TH_STRING) refuse(value, "a string");
  if (strlen(value->text) != value->length) refuse(value, "a string without \\u0000");
  return value->text;
}

double th_double(const th_json *value, double fallback) {
  if (absent(value)) return fallback;
  double number = value->type == TH_NUMBER ? strtod(value->text, NULL) : NAN;
  if (!isfinite(number)) refuse(value, "a number below 1e308");
  return number;
}

int64_t th_int(const th_json *value, int64_t fallback) {
  if (absent(value)) return fallback;
  if (value->type == TH_NUMBER) {
    char *end = NULL;
    errno = 0;
    int64_t whole = strtoll(value->text, &end, 10);
    if (errno == 0 && end == value->text + value->length) return whole;
    // 3.0 and 1e3 are integers too, as far as a double is exact.
    double number = strtod(value->text, NULL);
    if (fabs(number) < 0x1p53 && number == trunc(number)) return (int64_t)number;
  }
  refuse(value, "an integer that fits 64 bits");
}

bool th_bool(const th_json *value, bool fallback) {
  if (absent(value)) return fallback;
  if (value->type != TH_TRUE && value->type != TH_FALSE) refuse(value, "true or false");
  return value->type == TH_TRUE;
}
