package derive

import (
	"encoding/json"
	"slices"
)

// An object is a JSON object that keeps its order, as a model reads a schema from the top.
type object struct{ members []member }

type member struct {
	key   string
	value any
}

func ofType(name string) *object { return new(object).set("type", name) }

func (o *object) index(key string) int {
	return slices.IndexFunc(o.members, func(m member) bool { return m.key == key })
}

func (o *object) get(key string) any {
	if i := o.index(key); i >= 0 {
		return o.members[i].value
	}
	return nil
}

func (o *object) set(key string, value any) *object {
	if i := o.index(key); i >= 0 {
		o.members[i].value = value
	} else {
		o.members = append(o.members, member{key, value})
	}
	return o
}

// typeName is the schema's type apart from null, or "" if it states none.
func (o *object) typeName() string {
	if union, ok := o.get("type").([]string); ok {
		return union[0]
	}
	name, _ := o.get("type").(string)
	return name
}

// orNull widens a schema to take null as well.
func (o *object) orNull() *object {
	switch {
	case o.get("$ref") != nil:
		return new(object).set("anyOf", []*object{o, ofType("null")})
	case o.typeName() != "":
		o.set("type", []string{o.typeName(), "null"})
		if values, ok := o.get("enum").([]any); ok {
			o.set("enum", append(values, nil))
		}
	}
	return o
}

func (o *object) MarshalJSON() ([]byte, error) {
	out := []byte{'{'}
	for i, m := range o.members {
		key, _ := json.Marshal(m.key) // a string cannot fail
		value, err := json.Marshal(m.value)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, key...), ':'), value...)
	}
	return append(out, '}'), nil
}
