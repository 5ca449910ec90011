package grammar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// Limits on a schema.
const (
	maxSchemaBytes  = 1 << 20
	maxNesting      = 128 // of its JSON, and of references and unions with no value between them
	maxAlternatives = maxThreads
	maxWork         = 3_000_000 // see budget
)

// keywords gives the JSON types of each keyword that constrains a value, or 0
// if it cannot be enforced. Any other keyword is an annotation.
var keywords = map[string]kind{
	"$ref": kindString, "allOf": kindArray, "anyOf": kindArray, "oneOf": kindArray,
	"type": kindString | kindArray, "enum": kindArray, "const": kindAny,
	"minimum": kindNumber, "maximum": kindNumber, "multipleOf": kindNumber,
	"exclusiveMinimum": kindNumber | kindBoolean, "exclusiveMaximum": kindNumber | kindBoolean,
	"minLength": kindInteger, "maxLength": kindInteger, "pattern": kindString, "format": kindString,
	"items": kindSchema | kindArray, "prefixItems": kindArray, "additionalItems": kindSchema,
	"minItems": kindInteger, "maxItems": kindInteger, "uniqueItems": kindBoolean,
	"properties": kindObject, "required": kindArray, "additionalProperties": kindSchema,
	"propertyNames": kindSchema, "minProperties": kindInteger, "maxProperties": kindInteger,

	"not": 0, "if": 0, "contains": 0, "patternProperties": 0,
	"dependencies": 0, "dependentRequired": 0, "dependentSchemas": 0,
	"unevaluatedItems": 0, "unevaluatedProperties": 0, "$dynamicRef": 0, "$recursiveRef": 0,
}

const kindSchema = kindObject | kindBoolean

func compile(schema []byte) (*Grammar, error) {
	root, err := parse(schema)
	if err != nil {
		return nil, fmt.Errorf("the schema cannot be read: %w", err)
	}
	c := &compiler{
		root: root, budget: maxWork,
		known: map[string]*value{}, patterns: map[string]*automaton{}, numerals: map[numbers]*word{},
	}
	top := c.value([]*node{root}, kindAny)
	c.prune()
	if c.spend(root, 0); c.err != nil {
		return nil, c.err
	}
	if !top.possible {
		return nil, errors.New("no JSON value that can be generated fits the schema")
	}
	return &Grammar{string(schema), &document{top}, len(schema) + 8*int(maxWork-c.budget)}, nil
}

// A compiler keeps its first error, and does no more work after it.
type compiler struct {
	root     *node
	budget   budget
	err      error
	values   []*value
	known    map[string]*value // by the schemas that they fit, which closes recursion
	patterns map[string]*automaton
	numerals map[numbers]*word
}

func (c *compiler) refuse(at *node, format string, args ...any) {
	if c.err == nil {
		c.err, c.budget = fmt.Errorf("schema at %s: %s", at.pointer(), fmt.Sprintf(format, args...)), -1
	}
}

func (c *compiler) spend(at *node, work int) bool {
	if !c.budget.spend(work) {
		c.refuse(at, "the schema is too complex to enforce; use fewer or simpler patterns, unions and constants")
	}
	return c.err == nil
}

// A branch is one choice from every union: schemas whose own keywords all
// apply, their references and unions having been followed.
type branch struct {
	schemas []*node
	tags    []string // properties that must be written to tell a oneOf's choices apart
}

// all lists a keyword's values.
func (b branch) all(keyword string) []*node {
	var found []*node
	for _, s := range b.schemas {
		if n := s.get(keyword); n != nil {
			found = append(found, n)
		}
	}
	return found
}

// value compiles the values of the given kinds that fit all the schemas.
func (c *compiler) value(schemas []*node, kinds kind) *value {
	schemas = slices.DeleteFunc(slices.Clone(schemas), func(s *node) bool { return s == nil })
	slices.SortFunc(schemas, func(a, b *node) int { return cmp.Compare(a.id, b.id) })
	schemas = slices.Compact(schemas)
	key := []byte{byte(kinds)}
	for _, s := range schemas {
		key = append(strconv.AppendInt(key, int64(s.id), 36), ' ')
	}
	if v := c.known[string(key)]; v != nil {
		return v
	}
	v := &value{}
	c.known[string(key)] = v
	var constants [][]rune
	for _, b := range c.branches(schemas) {
		rules, words := c.rules(b, kinds&c.kinds(b))
		v.options = append(v.options, rules...)
		for _, w := range words {
			if c.spend(c.root, 8*len(w)) {
				constants = append(constants, bytesAsRunes(w))
			}
		}
	}
	if len(constants) > 0 {
		a, _ := oneOfWords(constants)
		v.options = append(v.options, &word{a})
	}
	if len(v.options) > maxAlternatives {
		c.refuse(schemas[0], "there are more than %d alternatives", maxAlternatives)
	}
	c.values = append(c.values, v)
	return v
}

func (c *compiler) branches(schemas []*node) []branch {
	branches := []branch{{}}
	for _, s := range schemas {
		branches = c.cross(s, branches, c.expand(s, 0))
	}
	return branches
}

// expand follows a schema's references and unions.
func (c *compiler) expand(s *node, depth int) []branch {
	if depth > maxNesting {
		c.refuse(s, "$ref leads round in a circle, or through more than %d schemas", maxNesting)
	}
	if c.check(s); !c.spend(s, 20+len(s.children)) || s.is(false) {
		return nil
	}
	branches := []branch{{schemas: []*node{s}}}
	if ref := s.get("$ref"); ref != nil {
		target := c.root.find(ref.text)
		if target == nil {
			c.refuse(ref, `%q is not a place in this schema, such as "#/$defs/Name"`, ref.text)
			return nil
		}
		branches = c.cross(s, branches, c.expand(target, depth+1))
	}
	for _, part := range s.get("allOf").list() {
		branches = c.cross(s, branches, c.expand(part, depth+1))
	}
	if union := s.get("anyOf"); union != nil {
		var choices []branch
		for _, choice := range union.children {
			choices = append(choices, c.expand(choice, depth+1)...)
		}
		branches = c.cross(s, branches, choices)
	}
	if union := s.get("oneOf"); union != nil {
		var choices [][]branch
		for _, choice := range union.children {
			choices = append(choices, c.cross(s, branches, c.expand(choice, depth+1)))
		}
		branches = c.exclusive(union, choices)
	}
	return branches
}

// cross joins each of xs with each of ys.
func (c *compiler) cross(at *node, xs, ys []branch) []branch {
	var joined []branch
	for _, x := range xs {
		for _, y := range ys {
			if !c.spend(at, 10+len(x.schemas)+len(y.schemas)) {
				return nil
			}
			joined = append(joined, branch{slices.Concat(x.schemas, y.schemas), slices.Concat(x.tags, y.tags)})
		}
	}
	return joined
}

// check refuses a schema whose own keywords are malformed or cannot be enforced.
func (c *compiler) check(s *node) {
	if s.kind&kindSchema == 0 {
		c.refuse(s, "a schema must be an object or a boolean")
		return
	}
	for _, n := range s.children {
		switch kinds, constrains := keywords[n.key]; {
		case constrains && kinds == 0, n.key == "uniqueItems" && n.is(true):
			c.refuse(s, "%q cannot be enforced", n.key)
		case constrains && kinds&n.kind == 0:
			c.refuse(s, "%q has a value of the wrong type", n.key)
		case n.key == "$id" && s != c.root && !isFragment(n.text):
			c.refuse(s, `"$id" is supported only at the root`)
		}
	}
}

// isFragment reports that an $id only names its schema, and does not move the base of references.
func isFragment(id string) bool { return id != "" && id[0] == '#' }

// prune finds the values that some finite JSON fits, and removes every way into the others.
func (c *compiler) prune() {
	for changed := true; changed && c.spend(c.root, len(c.values)); {
		changed = false
		for _, v := range c.values {
			if !v.possible && slices.ContainsFunc(v.options, possible) {
				v.possible, changed = true, true
			}
		}
	}
	for _, v := range c.values {
		v.options = slices.DeleteFunc(v.options, func(r rule) bool { return c.err != nil || !possible(r) })
		for _, r := range v.options {
			switch r := r.(type) {
			case *array:
				r.most = r.longest()
			case *object:
				r.seal()
			}
		}
	}
}

func possible(r rule) bool {
	switch r := r.(type) {
	case *word:
		return r.reaches(0, unbounded)
	case *text:
		return r.possible()
	case *array:
		return r.least <= r.longest()
	}
	return r.(*object).possible()
}
