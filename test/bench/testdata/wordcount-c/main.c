// examples/wordcount, in C.
#include "toolhost.h"

static bool is_space(uint32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 ||
         c == 0x202F || c == 0x205F || c == 0x3000;
}

void tool_call(const th_json *input) {
  const th_json *text = th_get(input, "text");
  const unsigned char *at = (const unsigned char *)text->text, *end = at + text->length;
  int words = 0, lines = 0, characters = 0;
  for (bool in_line = false, in_word = false; at < end; characters++) {
    uint32_t c = *at++;
    int more = (c >= 0xC0) + (c >= 0xE0) + (c >= 0xF0);
    if (more > 0) c &= 0x3FU >> more;
    while (more-- > 0) c = c << 6 | (*at++ & 0x3F);
    bool space = is_space(c);
    lines += !in_line;
    words += !in_word && !space;
    in_line = c != '\n';
    in_word = !space;
  }
  th_open_object(NULL);
  th_put_int("words", words);
  th_put_int("lines", lines);
  th_put_int("characters", characters);
  th_put_int("bytes", text->length);
  th_close();
}
