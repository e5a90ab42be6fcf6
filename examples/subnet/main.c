// Works out the range of an IPv4 or IPv6 network, and which addresses lie in it.
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "toolhost.h"

typedef struct {
  int family, bits;
  unsigned char bytes[16];
} address;

static address parse_address(const char *text) {
  address a = {.family = AF_INET, .bits = 32};
  if (strchr(text, ':')) a = (address){.family = AF_INET6, .bits = 128};
  if (inet_pton(a.family, text, a.bytes) != 1) {
    th_invalid("\"%s\" is not an address like 192.0.2.7 (with no leading zeros) or 2001:db8::7", text);
  }
  return a;
}

static int parse_prefix(const char *text, int bits) {
  size_t digits = strspn(text, "0123456789");
  long prefix = strtol(text, NULL, 10);
  if (digits == 0 || text[digits] != '\0' || prefix > bits) {
    th_invalid("the prefix length \"%s\" is not a number from 0 to %d", text, bits);
  }
  return (int)prefix;
}

// Sets or clears the bits from start on.
static address fill(address a, int start, bool set) {
  for (int bit = start; bit < a.bits; bit++) {
    int mask = 0x80 >> bit % 8;
    a.bytes[bit / 8] = (unsigned char)(set ? a.bytes[bit / 8] | mask : a.bytes[bit / 8] & ~mask);
  }
  return a;
}

static void put_address(const char *key, address a) {
  char text[INET6_ADDRSTRLEN];
  th_put_string(key, inet_ntop(a.family, a.bytes, text, sizeof text));
}

// Writes 2 to a power as text, since few readers of JSON keep 39 digits of a number.
static void put_power_of_two(const char *key, int power) {
  char text[40] = {[38] = '1'};
  char *first = &text[38];
  for (; power > 0; power--) {
    int carry = 0;
    for (char *digit = &text[38]; digit >= first; digit--) {
      int doubled = (*digit - '0') * 2 + carry;
      *digit = (char)('0' + doubled % 10);
      carry = doubled / 10;
    }
    if (carry) *--first = '1';
  }
  th_put_string(key, first);
}

void tool_call(const th_json *input) {
  const char *cidr = th_string(th_get(input, "cidr"), "");
  size_t slash = strcspn(cidr, "/");
  char *head = memcpy(th_alloc(slash + 1), cidr, slash);
  head[slash] = '\0';
  address given = parse_address(head);
  int prefix = cidr[slash] ? parse_prefix(cidr + slash + 1, given.bits) : given.bits;
  address first = fill(given, prefix, false);

  th_open_object(NULL);
  put_address("first", first);
  put_address("last", fill(given, prefix, true));
  put_address("mask", fill(fill(given, 0, true), prefix, false));
  th_put_int("prefix", prefix);
  put_power_of_two("addresses", given.bits - prefix);
  const th_json *candidates = th_get(input, "check");
  if (candidates) {
    th_open_array("inside");
    for (const th_json *candidate = candidates->first; candidate; candidate = candidate->next) {
      address a = fill(parse_address(th_string(candidate, "")), prefix, false);
      if (a.family == first.family && memcmp(a.bytes, first.bytes, sizeof a.bytes) == 0) th_put_json(NULL, candidate);
    }
    th_close();
  }
  th_close();
}
