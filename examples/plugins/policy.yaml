toolhost: 1
allowed_tiers: [process, wasm, gvisor, microvm]
plugins:
  order-lookup:
    processes: 4 # and so at most four connections
    settings:
      database: {env: ORDERS_DATABASE} # postgres://order_lookup:PASSWORD@HOST/DATABASE
