type: object
properties:
  a:
    $ref: #/$defs/a
