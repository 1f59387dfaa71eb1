// An Ajv instance that gives the generated models' verdicts. Install `ajv` and
// `@hyperjump/json-schema-formats`, and call `ajv.compile(schema)` with a job's `schema` from its
// types.ts. docs/types.md lists the few cases in which Ajv still disagrees.

import { Ajv2020 } from "ajv/dist/2020.js";
import * as check from "@hyperjump/json-schema-formats";

// JavaScript's Unicode mode refuses needless escapes, such as `\-`.
function regExp(pattern: string): RegExp {
  try { return new RegExp(pattern, "u"); } catch { return new RegExp(pattern); }
}

// Compares decimal digits, since 19.99 / 0.01 is not a whole number in floating point.
function isMultiple(step: number, value: number): boolean {
  const [[a, x], [b, y]] = [value, step].map((number) => {
    const [, whole, fraction, power] = /(\d)\.?(\d*)e(.+)/.exec(number.toExponential())!;
    return [BigInt(whole + fraction), BigInt(+power - fraction.length)];
  });
  return (x > y ? (a * 10n ** (x - y)) % b : a % (b * 10n ** (y - x))) === 0n;
}

export const ajv = new Ajv2020({
  strict: false, logger: false, ownProperties: true,
  formats: {
    date: check.isDate, time: check.isTime, "date-time": check.isDateTime, duration: check.isDuration,
    email: check.isEmail, "idn-email": check.isIdnEmail, uuid: check.isUuid, regex: check.isRegex,
    hostname: check.isAsciiIdn, "idn-hostname": check.isIdn, ipv4: check.isIPv4, ipv6: check.isIPv6,
    uri: check.isUri, "uri-reference": check.isUriReference, "uri-template": check.isUriTemplate,
    iri: check.isIri, "iri-reference": check.isIriReference,
    "json-pointer": check.isJsonPointer, "relative-json-pointer": check.isRelativeJsonPointer,
  },
  code: { regExp: Object.assign(regExp, { code: "regExp" }) },
});
ajv.removeKeyword("multipleOf").addKeyword({ keyword: "multipleOf", type: "number", validate: isMultiple });
