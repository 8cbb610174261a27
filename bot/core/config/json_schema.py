"""The JSON Schema of `wavegate.yml`, describing the input format for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from bot.core.config.model import Config


class _EditorSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        # Omit defaults that are not valid input, since an editor would suggest them: durations are stored as seconds.
        if generated.get("default") in (None, [], {}, "") or "pattern" in generated:
            generated.pop("default", None)
        return generated


def build_json_schema() -> dict[str, Any]:
    generated = Config.model_json_schema(schema_generator=_EditorSchemaGenerator)
    return {"$schema": _EditorSchemaGenerator.schema_dialect, **generated, "title": "wavegate.yml"}
