type: object
---
type: object
