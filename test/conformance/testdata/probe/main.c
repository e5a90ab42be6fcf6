// A WASI command that does what the first line of its input says. It is in C so that even an emulator compiles it at once.
#include <fcntl.h>
#include <libgen.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

extern char **environ;

static volatile int calls;
static char block[64 << 10];
static char *volatile kept;

static const char *verb;
static char *argument, *body;
static size_t body_size;

static void check(int ok) {
  if (!ok) {
    perror(argument);
    exit(1);
  }
}

static void put(int file, const char *data, size_t size) {
  while (size > 0) {
    ssize_t n = write(file, data, size);
    check(n >= 0);
    data += n;
    size -= (size_t)n;
  }
}

// Reads to the end, and adds a NUL.
static char *read_all(int file, size_t *size) {
  char *data = NULL;
  *size = 0;
  for (size_t room = 0;;) {
    if (*size + 1 >= room) {
      room = 2 * room + 4096;
      char *larger = realloc(data, room);
      check(larger != NULL);
      data = larger;
    }
    ssize_t n = read(file, data + *size, room - *size - 1);
    check(n >= 0);
    if (n == 0) {
      data[*size] = 0;
      return data;
    }
    *size += (size_t)n;
  }
}

// Ends text at its first mark, and returns the rest.
static char *cut(char *text, const char *mark) {
  char *rest = text + strcspn(text, mark);
  if (*rest) *rest++ = 0;
  return rest;
}

static int create(void) {
  char *path = strdup(argument);
  mkdir(dirname(path), 0755); // if it is still missing, open says so
  free(path);
  int file = open(argument, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  check(file >= 0);
  return file;
}

static int is(const char *name) { return strcmp(verb, name) == 0; }

static void use_files(void) {
  if (is("read")) {
    int file = open(argument, O_RDONLY);
    check(file >= 0);
    body = read_all(file, &body_size);
    put(1, body, body_size);
  } else if (is("write")) {
    put(create(), body, body_size);
  } else if (is("remove")) {
    check(unlink(argument) == 0);
  } else if (is("link")) {
    check(symlink(body, argument) == 0);
  } else if (is("fill")) {
    for (int file = create();;) put(file, block, sizeof block);
  }
}

int main(void) {
  size_t size;
  char *input = read_all(0, &size);
  body = cut(input, "\n");
  body_size = size - (size_t)(body - input);
  argument = cut(input, " ");
  verb = input;
  int n = (int)strtol(argument, NULL, 10);

  if (is("echo")) {
    put(1, body, body_size);
  } else if (is("log")) {
    put(2, body, body_size);
    printf("done");
  } else if (is("count")) {
    printf("%d", ++calls);
  } else if (is("exit")) {
    put(2, body, body_size);
    exit(n);
  } else if (is("trap")) {
    printf("%d", (&calls)[(size_t)(n + 1) << 28]);
  } else if (is("spin")) {
    put(2, "spinning", 8);
    for (;;) calls ^= 1;
  } else if (is("sleep")) {
    put(2, body, body_size);
    put(2, "sleeping", 8);
    sleep(3600);
  } else if (is("hold")) {
    for (int i = 0; i < n; i++) {
      if (!(kept = malloc(1 << 20))) abort();
      memset(kept, 1, 1 << 20);
    }
    printf("%d", n);
  } else if (is("flood")) {
    for (;;) put(1, block, sizeof block);
  } else if (is("world")) {
    uint64_t random[2];
    int variables = 0;
    check(getentropy(random, sizeof random) == 0);
    while (environ[variables]) variables++;
    printf("%lld %llx%llx %d", (long long)time(NULL), random[0], random[1], variables);
  } else {
    use_files();
  }
  return 0;
}
