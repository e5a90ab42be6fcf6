package sandbox

import (
	"context"
	"errors"
	"math"

	"github.com/toolhost/toolhost/internal/images"
	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/sandbox/internal/wire"
)

// The targets that a [Folder] can have: these two, and a name beneath MountsDir.
const (
	ToolDir   = wire.ToolDir
	CacheDir  = wire.CacheDir
	MountsDir = wire.MountsDir
	// ModulePath is the one file in the ToolDir of a Wasm tool.
	ModulePath = wire.ModulePath
)

// A Supplier is a [Driver] in another process, which takes no path on trust. It has the
// images and the agent, and finds a mount by its name, whatever the Source.
type Supplier interface {
	// Supply returns what goes in the Root and Agent of the tool's [Spec].
	Supply(ctx context.Context, tool *manifests.Tool) (image images.Image, agent string, err error)
}

// A Hasty is a [Box] whose Bind returns before it is known to have worked. If it has not, the box dies.
type Hasty interface {
	// Unbound follows Kill, and is true only if nothing written since Bind reached the sandbox.
	Unbound() bool
}

// unbound reports that a call failed because its sandbox had died before it, so that another can take it.
func (s *session) unbound(err error) bool {
	box, hasty := s.box.(Hasty)
	return hasty && err != nil && !errors.Is(err, tiers.Timeout) && !errors.Is(err, tiers.Cancelled) && box.Unbound()
}

func (t *Tier) image(ctx context.Context, tool *manifests.Tool) (images.Image, string, error) {
	if supplier, ok := t.driver.(Supplier); ok {
		return supplier.Supply(ctx, tool)
	}
	dir := install.Dir(t.config.InstallDir)
	image, err := images.Store{Dir: dir, Logger: t.config.Logger}.ForTool(ctx, tool)
	if err != nil {
		return image, "", err
	}
	agent, err := dir.Agent(ctx, t.config.Logger)
	return image, agent, err
}

// Driver returns the tier's driver for another process to use, with the folder
// that is cleared after it and the memory of its pool. Closing the tier closes it.
func (t *Tier) Driver() (driver Driver, workDir string, memory int64) {
	return t.driver, t.workDir, t.config.Pool.Memory
}

// Largest returns the greatest sizes that a tier asks for within the limits, of which a
// zero one bounds nothing. Module is the size of the tool's module, or zero for a command.
func Largest(limits manifests.Limits, module, maxFileBytes int64) Spec {
	const vast = 1 << 44
	or := func(limit, fallback int64) int64 {
		if limit > 0 {
			return min(limit, vast)
		}
		return fallback
	}
	scratch := wire.ScratchSize(or(limits.Scratch, vast)) + pageSize
	spec := Spec{
		In: maxFileBytes + wire.MaxFiles*pageSize + 1<<20, Tmp: scratch, Out: scratch,
		Memory: or(limits.Memory, vast) + agentMemory + 16<<20, CPU: limits.CPU,
		Processes: int(min(or(int64(limits.Processes), vast)+4*wire.AgentThreads, math.MaxInt32)),
	}
	if spec.CPU == 0 {
		spec.CPU = math.MaxInt16
	}
	if module > 0 { // it is compiled in a sandbox too
		spec.Memory += 80*module + 3*or(limits.Output, vast) + 2*or(limits.Memory, vast) + 576<<20
		spec.Out, spec.CPU = max(scratch, 16<<20+16*module), max(spec.CPU, 2)
	}
	return spec
}
