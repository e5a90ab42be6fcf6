package wasmfile

import (
	"encoding/json"
	"fmt"
)

const (
	descriptionSection = "toolhost.tool"
	descriptionVersion = 1
)

// A Description is what `toolhost build` stores in a module, so that its
// schemas can be read without running it.
type Description struct {
	InputSchema  json.RawMessage `json:"input_schema,omitempty"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
}

type storedDescription struct {
	Version int `json:"toolhost"`
	Description
}

// Description returns the stored description, which is zero if there is none.
func (m *Module) Description() (Description, error) {
	body, ok := m.Custom(descriptionSection)
	if !ok {
		return Description{}, nil
	}
	var stored storedDescription
	if err := json.Unmarshal(body, &stored); err != nil {
		return Description{}, fmt.Errorf("the module's %s section is damaged (%w); build it again", descriptionSection, err)
	}
	if stored.Version != descriptionVersion {
		return Description{}, fmt.Errorf("the module's %s section has format %d, and this toolhost reads %d; upgrade toolhost, or build it again",
			descriptionSection, stored.Version, descriptionVersion)
	}
	return stored.Description, nil
}

// SetDescription stores a description.
func (m *Module) SetDescription(d Description) error {
	body, err := json.Marshal(storedDescription{descriptionVersion, d})
	if err != nil {
		return err
	}
	m.SetCustom(descriptionSection, body)
	return nil
}
