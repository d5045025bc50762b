// Swagger UI, set up for forms of files and options.

/** The list shows what a route does, in place of its function's name. */
function describeRoute(operation) {
  operation.summary = operation.description?.replaceAll("`", "");
  delete operation.description;
}

function describeField(field) {
  // "Try it out" must send only what was typed. Swagger UI would fill each field with a made-up value.
  if (field.type !== "array") field.examples = [field.default ?? ""];
  // Until then, it shows neither a form field's choices nor its default.
  if (field.enum) field.description += `\n\nOne of \`${field.enum.join("`, `")}\`.`;
  if ("default" in field) field.description += ` By default \`${field.default}\`.`;
}

function withoutBlankFields(request) {
  if (request.body instanceof FormData) {
    for (const [name, value] of [...request.body]) if (value === "") request.body.delete(name);
  }
  return request;
}

const spec = await (await fetch("openapi.json")).json();
for (const operation of Object.values(spec.paths).flatMap(Object.values)) {
  describeRoute(operation);
  Object.values(operation.requestBody?.content["multipart/form-data"].schema.properties ?? {}).forEach(describeField);
}
SwaggerUIBundle({
  spec,
  defaultModelsExpandDepth: -1,
  dom_id: "#docs",
  validatorUrl: null,
  requestInterceptor: withoutBlankFields,
});
