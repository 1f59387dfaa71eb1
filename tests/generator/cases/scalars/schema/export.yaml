description: One column of each kind.
x-job: {version: 3, targets: shards, coalesce: waiting, index: [[day, account]]}
type: object
properties:
  account: {type: string, format: uuid}
  day: {type: string, format: date}
  startedAt: {type: string, format: date-time, default: 2030-01-01T00:00:00Z}
  shards: {type: array, items: {type: integer}, maxItems: 8}
  locale: {enum: [en, no, de], default: no}
  ratio: {type: number, exclusiveMinimum: 0, maximum: 1}
  checksum: {type: integer, minimum: 0, maximum: 18446744073709551615}
  dry_run: {type: boolean, default: false}
  owner: {type: [string, "null"], deprecated: true}
required: [account, day, shards]
additionalProperties: false
