apiVersion: v2
name: shop
description: A chart with a definition, hooks and generated secrets, for the tests
version: 1.0.0
