version: "0.1.0"
description: "MoteMQ's client: publish and subscribe over UDP or a stream, with sleep and an offline buffer"
license: "BSD-3-Clause"
dependencies:
  idf: ">=5.0"
files:
  exclude:
    - "tests/**/*"
