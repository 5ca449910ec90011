package chat

import (
	"bytes"
	"encoding/json"
	"strings"
)

// types is the set of JSON types that a parameter's schema allows.
type types map[string]bool

// parameterTypes never fails: a parameter that the schema does not explain is a string.
func parameterTypes(schema any, name string) types {
	found := types{}
	walkSchema(schema, schema, func(object map[string]any) {
		properties, _ := object["properties"].(map[string]any)
		property, declared := properties[name]
		if !declared {
			property = object["additionalProperties"]
		}
		walkSchema(schema, property, found.add)
		if declared && len(found) == 0 {
			found["object"], found["array"] = true, true
		}
	})
	return found
}

func (t types) add(schema map[string]any) {
	names, _ := schema["type"].([]any)
	for _, name := range append(names, schema["type"]) {
		if name, ok := name.(string); ok {
			t[strings.ToLower(name)] = true
		}
	}
	values, _ := schema["enum"].([]any)
	if constant, ok := schema["const"]; ok {
		values = []any{constant}
	}
	for _, value := range values {
		encoded, _ := json.Marshal(value)
		t[typeOf(encoded)] = true
	}
	if schema["nullable"] == true {
		t["null"] = true
	}
}

// maxSchemaNodes ends a walk through references that lead in a circle.
const maxSchemaNodes = 256

// walkSchema visits a schema, its alternatives and what it refers to.
func walkSchema(root, schema any, visit func(map[string]any)) {
	queue := []any{schema}
	for i := 0; i < min(len(queue), maxSchemaNodes); i++ {
		node, ok := queue[i].(map[string]any)
		if !ok {
			continue
		}
		visit(node)
		for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
			alternatives, _ := node[keyword].([]any)
			queue = append(queue, alternatives...)
		}
		if ref, ok := node["$ref"].(string); ok {
			target := root
			for _, step := range strings.Split(ref, "/")[1:] {
				object, _ := target.(map[string]any)
				target = object[step]
			}
			queue = append(queue, target)
		}
	}
}

func typeOf(value []byte) string {
	switch value[0] {
	case '"':
		return "string"
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	}
	return "number"
}

// surelyString reports whether a value that starts with text can be sent on before its end is seen.
func (t types) surelyString(text string) bool {
	for name := range t {
		if name != "string" && (name != "null" || len(strings.Trim(text, spaces)) <= len("null")) {
			return false
		}
	}
	return true
}

// encode gives a value the type that its schema asks for, or leaves it a string.
func (t types) encode(text string) string {
	literal := strings.Trim(text, spaces)
	switch lower := strings.ToLower(literal); lower {
	case "true", "false", "null":
		literal = lower
	case "none":
		if literal == "None" || !t["string"] {
			literal = "null"
		}
	}
	var compact bytes.Buffer
	if json.Compact(&compact, []byte(literal)) == nil {
		if kind := typeOf(compact.Bytes()); kind != "string" && t[kind] || kind == "number" && t["integer"] {
			return compact.String()
		}
	}
	return `"` + escapeJSON(text) + `"`
}

// escapeJSON gives the inside of a JSON string.
func escapeJSON(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.Encode(text)
	return out.String()[1 : out.Len()-len("\"\n")]
}
