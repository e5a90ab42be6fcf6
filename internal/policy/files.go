package policy

import "slices"

// Files returns the files that a worker reads because the policy names them.
func (p *Policy) Files() []string {
	files := slices.Clone(p.Egress.CAFiles)
	for _, secret := range p.Secrets {
		files = append(files, secret.File)
	}
	for _, plugin := range p.Plugins {
		for _, setting := range plugin.Settings {
			files = append(files, setting.File)
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" })
}
