// Does what "op" says, so that a test can try each part of the SDK.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "toolhost.h"

static int calls;

__attribute__((constructor)) static void set_up(void) { calls = 100; }

__attribute__((noinline)) void culprit(void) { __builtin_trap(); }

__attribute__((noinline)) int descend(int depth) {
  volatile int here = depth;
  return depth < 0 ? 0 : descend(depth + 1) + here;
}

static void request(const th_json *value) {
  const char *body = th_string(th_get(value, "body"), "");
  th_header header = {"X-Question", "why"};
  th_response response = th_http(&(th_request){.method = th_string(th_get(value, "method"), NULL),
                                               .url = th_string(th_get(value, "url"), NULL),
                                               .headers = &header,
                                               .header_count = 1,
                                               .body = body,
                                               .body_length = strlen(body)});
  th_open_object(NULL);
  if (response.failure) {
    th_put_string("failure", response.failure);
  } else {
    th_put_int("status", response.status);
    th_put_string("answer", th_response_header(&response, "x-answer"));
    th_put_text("body", response.body, response.body_length);
  }
  th_close();
}

void tool_call(const th_json *input) {
  const char *op = th_string(th_get(input, "op"), "");
  const th_json *value = th_get(input, "value");
  if (strcmp(op, "echo") == 0) {
    th_put_json(NULL, value);
  } else if (strcmp(op, "parse") == 0 && value) {
    const th_json *parsed = th_parse(value->text, value->length);
    if (!parsed) th_invalid("not JSON");
    th_put_json(NULL, parsed);
  } else if (strcmp(op, "integer") == 0) {
    th_put_int(NULL, th_int(value, 0));
  } else if (strcmp(op, "half") == 0) {
    th_put_double(NULL, th_double(value, 0) / 2);
  } else if (strcmp(op, "count") == 0) {
    th_put_int(NULL, ++calls);
  } else if (strcmp(op, "random") == 0) {
    int64_t number = 0;
    getentropy(&number, sizeof number);
    th_put_int(NULL, number);
  } else if (strcmp(op, "log") == 0) {
    th_log("to %s", "stderr");
    printf("to %s", "stdout");
  } else if (strcmp(op, "invalid") == 0) {
    th_invalid("mend %s", "é");
  } else if (strcmp(op, "fail") == 0) {
    th_fail("broke %s", "é");
  } else if (strcmp(op, "crash") == 0) {
    th_log("last words");
    culprit();
  } else if (strcmp(op, "recurse") == 0) {
    descend(0);
  } else if (strcmp(op, "hog") == 0) {
    for (;;) *(volatile char *)th_alloc(1 << 20) = 1;
  } else if (strcmp(op, "http") == 0) {
    request(value);
  }
}
