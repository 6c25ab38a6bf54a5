// Without `validatorUrl: null`, Swagger UI would tell an outside host about this gateway.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null });
