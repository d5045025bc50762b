SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#docs",
  validatorUrl: null,
  requestInterceptor(request) {
    // Swagger UI sends the fields that were left blank, which the service would refuse.
    if (request.body instanceof FormData) {
      for (const [name, value] of [...request.body]) if (value === "") request.body.delete(name);
    }
    return request;
  },
});
