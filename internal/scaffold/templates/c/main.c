// Greets someone. The schemas are in tool.yaml, and sdk/toolhost.h has the whole SDK.
#include <string.h>

#include "toolhost.h"

void tool_call(const th_json *input) {
  const char *name = th_string(th_get(input, "name"), "");
  name += strspn(name, " \t\r\n");
  if (*name == '\0') th_invalid("name is blank; say whom to greet");

  th_open_object(NULL);
  th_put_format("greeting", "Hello, %s!", name);
  th_close();
}
