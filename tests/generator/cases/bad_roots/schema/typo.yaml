type: object
properties: {name: {}}
required: [nmae]
additionalProperties: false
