type: object
properties:
  a: {}
	b: {}
