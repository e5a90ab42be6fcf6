-- The table that order-lookup reads, and a role that can read only what it needs.
-- Give the role a password with \password order_lookup.
CREATE TABLE orders (
    reference   text PRIMARY KEY,
    customer    text NOT NULL,
    status      text NOT NULL,
    total_cents bigint NOT NULL,
    placed_at   timestamptz NOT NULL
);

INSERT INTO orders VALUES
    ('A-1001', 'customer 17', 'shipped', 4250, '2026-03-01 09:30:00+00'),
    ('A-1002', 'customer 23', 'packing', 129900, '2026-03-02 14:05:00+00');

CREATE ROLE order_lookup LOGIN;
GRANT SELECT (reference, status, total_cents, placed_at) ON orders TO order_lookup;
