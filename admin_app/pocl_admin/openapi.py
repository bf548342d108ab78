"""The OpenAPI description of the admin app, drawn from the types that it reads and writes."""

from functools import cache
from typing import Any

import msgspec

from pocl_ledger.client import wire

Json = dict[str, Any]

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_DIGEST = {
    "name": "digest",
    "in": "path",
    "required": True,
    "schema": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
}
_PROBLEMS = {
    "400": "The request is malformed.",
    "401": "The request is not signed, or its signature is wrong or stale.",
    "403": "The signer's role does not allow this.",
    "404": "There is no such thing.",
    "411": "The body has no Content-Length.",
    "413": "The body is too large.",
    "415": "The body is not JSON.",
    "421": "The Host header names another server.",
    "429": "Too much at once, or the pool is full. Retry-After says how long to wait.",
    "503": "The ledger or another organisation cannot be reached. Try again, or elsewhere.",
}


class _Description:
    def __init__(self) -> None:
        self.paths: dict[str, Json] = {}
        self.schemas: Json = {}

    def add(
        self,
        route: str,
        summary: str,
        answer: Any,
        *,
        query: type | None = None,
        body: Any = None,
        signed: bool = True,
    ) -> None:
        method, path = route.split()
        problem = self._content(wire.Problem)
        responses = {
            code: {"description": why, "content": problem} for code, why in _PROBLEMS.items()
        }
        operation: Json = {
            "summary": summary,
            "security": [{"member": []}] if signed else [],
            "parameters": [_DIGEST] if "{digest}" in path else [],
            "responses": {"200": {"description": "Done.", "content": self._content(answer)}}
            | responses,
        }
        if query:
            fields = msgspec.json.schema(query)["$defs"][query.__name__]["properties"]
            operation["parameters"] += (
                {"name": name, "in": "query", "schema": schema} for name, schema in fields.items()
            )
        if body:
            operation["requestBody"] = {
                "required": body is not bytes,
                "content": self._content(body),
            }
        self.paths.setdefault(path, {})[method.lower()] = operation

    def _content(self, kind: Any) -> Json:
        if kind is bytes:
            return _BYTES
        if kind is str:
            return {"text/plain": {"schema": {"type": "string"}}}
        (schema,), parts = msgspec.json.schema_components(
            [kind], ref_template="#/components/schemas/{name}"
        )
        self.schemas |= parts
        return {"application/json": {"schema": schema}}


@cache
def describe() -> Json:
    api = _Description()
    add, artifact = api.add, "/v1/artifacts/{digest}"
    add("GET /health", "Whether the ledger answers", wire.Health, signed=False)
    add("GET /metrics", "Metrics for Prometheus", str, signed=False)
    add("GET /openapi.json", "This description", Json, signed=False)
    add("POST /v1/calls", "Send signed calls", wire.Outcomes, body=wire.Calls, signed=False)
    add("POST /v1/state", "Read records by key and by prefix", Json, body=wire.Query)
    add("GET /v1/checkpoint", "The place after the latest transaction", wire.Checkpoint)
    add("GET /v1/events", "Wait for the outcomes of transactions", wire.Events, query=wire.Poll)
    add("GET /v1/turn", "Wait for something new to do", wire.Turn, query=wire.Poll)
    add("GET /v1/batches", "A page of transactions, to replay", wire.Entries, query=wire.After)
    add("GET /v1/fabric-blocks", "A page of Fabric blocks", wire.FabricBlocks, query=wire.Start)
    add(f"GET {artifact}", "Fetch an artifact", bytes)
    add(f"PUT {artifact}", "Store an artifact", wire.Stored, body=bytes)
    member = {
        "type": "apiKey",
        "in": "header",
        "name": "Authorization",
        "description": "`Pocl NAME KEY TIME SIGNATURE`, as docs/http.md describes.",
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "pocl admin app", "version": "2"},
        "paths": api.paths,
        "components": {"schemas": api.schemas, "securitySchemes": {"member": member}},
    }
