$schema: http://json-schema.org/draft-03/schema#
type: object
x-job: {targets: number}
properties:
  number: {type: string}
  text: {type: null}
type: object
