package imageref

import "testing"

func TestBuiltinsInAnyCase(t *testing.T) {
	for image, want := range map[string]Ref{
		"":            {Kind: Builtin, Name: Base},
		"Python":      {Kind: Builtin, Name: Python},
		"BASE":        {Kind: Builtin, Name: Base},
		"python:3.13": {Kind: Registry, Name: "python:3.13"},
	} {
		if got, err := Parse(t.TempDir(), image); got != want {
			t.Errorf("%q: got %v, %v; want %v", image, got, err, want)
		}
	}
}
