toolhost: 1
cases:
  - name: IPv4
    input: {cidr: 192.0.2.77/26, check: [192.0.2.63, 192.0.2.64, 192.0.2.127, 192.0.2.128, "c000:240::"]}
    output:
      first: 192.0.2.64
      last: 192.0.2.127
      mask: 255.255.255.192
      prefix: 26
      addresses: "64"
      inside: [192.0.2.64, 192.0.2.127]
  - name: IPv6
    input: {cidr: "2001:db8:abcd::1/33"}
    includes: {first: "2001:db8:8000::", last: "2001:db8:ffff:ffff:ffff:ffff:ffff:ffff"}
  - name: everything
    input: {cidr: "::/0"}
    includes: {addresses: "340282366920938463463374607431768211456"}
  - name: one address
    input: {cidr: 192.0.2.7}
    includes: {first: 192.0.2.7, last: 192.0.2.7, addresses: "1"}
  - name: a prefix that is too long
    input: {cidr: 192.0.2.0/33}
    error: {code: invalid_input, message: from 0 to 32}
  - name: no address
    input: {cidr: 192.0.2/24}
    error: {code: invalid_input, message: is not an address}
