package install

import "fmt"

const programsRecord = "programs.json"

// Programs holds the absolute paths of what the gVisor tier runs.
type Programs struct {
	Containerd string `json:"containerd"`
	Shim       string `json:"shim"`
	Runsc      string `json:"runsc"`
}

// Programs returns the programs that setup chose.
func (d Dir) Programs() (Programs, error) {
	var p Programs
	found, err := d.Load(programsRecord, &p)
	if err != nil {
		return Programs{}, err
	}
	if !found {
		return Programs{}, fmt.Errorf("gVisor and containerd are not installed in %s (run `toolhost setup` as root)", d)
	}
	for _, path := range []string{p.Containerd, p.Shim, p.Runsc} {
		if !exists(path) {
			return Programs{}, fmt.Errorf("%s is gone (run `toolhost setup` as root)", path)
		}
	}
	return p, nil
}

// SetPrograms chooses the programs of every worker that starts from now on.
func (d Dir) SetPrograms(p Programs) error { return d.Save(programsRecord, p) }
