greeting: hello
banner: true
serviceAccount:
  name: shop
