// "Try it out" must send only what was typed. Swagger UI would fill each field with a made-up value.

function withBlankFields(spec) {
  for (const { post } of Object.values(spec.paths)) {
    const fields = post?.requestBody?.content["multipart/form-data"]?.schema.properties ?? {};
    for (const field of Object.values(fields)) if (field.type !== "array") field.examples = [field.default ?? ""];
  }
  return spec;
}

function withoutBlankFields(request) {
  if (request.body instanceof FormData) {
    for (const [name, value] of [...request.body]) if (value === "") request.body.delete(name);
  }
  return request;
}

const spec = await (await fetch("openapi.json")).json();
SwaggerUIBundle({
  spec: withBlankFields(spec),
  dom_id: "#docs",
  validatorUrl: null,
  requestInterceptor: withoutBlankFields,
});
