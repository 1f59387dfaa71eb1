type: object
properties:
  a: {type: string
