// What the SDK's files share. A tool includes only toolhost.h.
#ifndef TOOLHOST_INTERNAL_H
#define TOOLHOST_INTERNAL_H

#include <stdarg.h>

#include "toolhost.h"

#define TH_IMPORT(name) __attribute__((import_module("toolhost_v1"), import_name(#name)))

enum { TH_MAX_DEPTH = 1000 };

// Like th_parse, but keeps and changes text, which must have a NUL after it.
const th_json *th_parse_in_place(char *text, size_t length);

char *th_format(size_t *length, const char *format, va_list arguments);

#endif
