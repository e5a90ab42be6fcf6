toolhost: 1
name: subnet
version: 1.0.0
description: Work out the range, mask and size of an IPv4 or IPv6 network, and which addresses lie in it.
run:
  wasm: subnet.wasm
deterministic: true
input_schema:
  type: object
  required: [cidr]
  additionalProperties: false
  properties:
    cidr: {type: string, description: "Such as 192.0.2.77/26 or 2001:db8::/32."}
    check: {type: array, items: {type: string}, description: "Addresses to look for in the network."}
output_schema:
  type: object
  required: [first, last, mask, prefix, addresses]
  properties:
    first: {type: string, description: "The network's own address."}
    last: {type: string, description: "In IPv4, the broadcast address."}
    mask: {type: string}
    prefix: {type: integer}
    addresses: {type: string, description: "How many there are, first and last included."}
    inside: {type: array, items: {type: string}, description: "Those of check that are in the network."}
