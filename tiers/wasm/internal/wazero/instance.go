package wazero

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/toolhost/toolhost/imports"
	"github.com/toolhost/toolhost/internal/guest"
	"github.com/toolhost/toolhost/internal/wasmfile"
	"github.com/toolhost/toolhost/tiers/wasm/internal/engine"
	"github.com/toolhost/toolhost/tiers/wasm/internal/meter"
	"github.com/toolhost/toolhost/tiers/wasm/internal/pages"
)

// maxMemory is a page short of 4 GiB, at which wazero's 32-bit sizes wrap.
const maxMemory = 1<<32 - wasmfile.PageSize

type instance struct {
	module api.Module
	ctx    context.Context // leads an import back to this instance
	call   *engine.Call
	memory memory
	ended  error // why an import stopped the guest

	slice, reserve, depth, stop, cause api.MutableGlobal

	stopping sync.Mutex // the deadline and the context can interrupt at once
	alarm    *time.Timer
	rung     chan struct{}
}

type instanceKey struct{}

// memory is wazero's [experimental.LinearMemory], with the tool's limit.
type memory struct {
	*pages.Region
	limit uint64
	data  []byte
}

func (m *memory) Reallocate(size uint64) []byte {
	if size > m.limit {
		return nil
	}
	m.data = m.Grow(int(size))
	return m.data
}

func (m *module) Instantiate(config engine.Config) (engine.Instance, error) {
	limit := min(config.MemoryLimit, maxMemory)
	if uint64(m.compiled.ExportedMemories()[engine.MemoryExport].Min())*wasmfile.PageSize > uint64(limit) {
		return nil, errors.New("its memory starts larger than this engine allows")
	}
	region, err := pages.Reserve(limit)
	if err != nil {
		return nil, err
	}
	in := &instance{call: config.Call, memory: memory{Region: region, limit: uint64(limit)}, rung: make(chan struct{}, 2)}
	in.ctx = context.WithValue(context.Background(), instanceKey{}, in)

	settings := wazero.NewModuleConfig().WithName("").WithStartFunctions()
	if len(config.Dirs) > 0 {
		if settings, err = in.serveFiles(settings, config.Dirs); err != nil {
			region.Free()
			return nil, err
		}
	}
	allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory { return &in.memory })
	if in.module, err = m.runtime.InstantiateModule(experimental.WithMemoryAllocator(in.ctx, allocator), m.compiled, settings); err != nil {
		region.Free()
		return nil, err
	}
	global := func(name string) api.MutableGlobal { return in.module.ExportedGlobal(name).(api.MutableGlobal) }
	in.slice, in.reserve, in.depth = global(meter.Slice), global(meter.Reserve), global(meter.Depth)
	in.stop, in.cause = global(meter.Stop), global(meter.Cause)
	in.alarm = time.AfterFunc(time.Hour, in.interrupt)
	in.alarm.Stop()
	return in, nil
}

func (in *instance) serveFiles(settings wazero.ModuleConfig, dirs []string) (wazero.ModuleConfig, error) {
	functions, err := fileFunctions(in.ctx)
	if err != nil {
		return nil, err
	}
	in.call.Files = func(name string, args []uint64) uint32 {
		functions[name].Call(in.ctx, in.module, args)
		return uint32(args[0])
	}
	mounts := wazero.NewFSConfig()
	for _, dir := range dirs {
		mounts = mounts.WithDirMount(dir, dir)
	}
	return settings.WithFSConfig(mounts), nil
}

func serve(f imports.Func) api.GoFunc {
	return func(ctx context.Context, stack []uint64) {
		in := ctx.Value(instanceKey{}).(*instance)
		in.call.Memory = in.memory.data
		result, err := f.Call(&in.call.State, stack)
		if err != nil {
			in.ended = err
			panic(err) // wazero's way to end a guest
		}
		stack[0] = uint64(result)
	}
}

func (in *instance) Func(name string) engine.Func {
	f := in.module.ExportedFunction(name)
	if f == nil {
		return nil
	}
	return func(stack []uint64, fuel uint64) (uint64, error) {
		in.slice.Set(0)
		in.reserve.Set(fuel)
		in.depth.Set(meter.MaxDepth)
		in.stop.Set(0)
		in.cause.Set(0)
		if in.call.Context != nil {
			defer in.unwatch(in.watch())
		}
		err := f.CallWithStack(in.ctx, stack)
		used := fuel - uint64(max(0, int64(in.slice.Get())+int64(in.reserve.Get())))
		if err != nil {
			err = in.explain(err)
		}
		return used, err
	}
}

// watch has interrupt called at the deadline, and when the context ends.
func (in *instance) watch() (stopWatchingContext func() bool) {
	in.alarm.Reset(time.Until(in.call.Deadline))
	if in.call.Context.Done() == nil {
		return nil
	}
	return context.AfterFunc(in.call.Context, in.interrupt)
}

// unwatch waits for any interrupt that has begun, so that none reaches a later call.
func (in *instance) unwatch(stopWatchingContext func() bool) {
	alarmed, cancelled := !in.alarm.Stop(), stopWatchingContext != nil && !stopWatchingContext()
	for _, began := range []bool{alarmed, cancelled} {
		if began {
			<-in.rung
		}
	}
}

func (in *instance) interrupt() {
	in.stopping.Lock()
	in.stop.Set(1)
	in.stopping.Unlock()
	in.rung <- struct{}{}
}

// causes maps wazero's errors, whose type is internal to it, by their text.
var causes = map[string]string{
	"stack overflow":                engine.StackOverflow,
	"out of bounds memory access":   engine.BadAddress,
	"invalid table access":          engine.BadTableEntry,
	"indirect call type mismatch":   engine.BadSignature,
	"integer overflow":              engine.Overflow,
	"integer divide by zero":        engine.DivideByZero,
	"invalid conversion to integer": engine.BadConversion,
	"unreachable":                   engine.Unreachable,
}

// frame matches a line such as "\tmodule.function(i32) i32".
var frame = regexp.MustCompile(`(?m)^\t(?:tool\.wasm)?\.?(.*?)\([\w,]*\)(?: \S+)?$`)

func (in *instance) explain(err error) error {
	if ended := in.ended; ended != nil {
		in.ended = nil
		return ended
	}
	first, frames, _ := strings.Cut(err.Error(), "\n")
	frames = engine.Frames(frames, frame)
	switch in.cause.Get() {
	case meter.OutOfFuel:
		return engine.ErrOutOfFuel
	case meter.Stopped:
		return guest.ErrExpired
	case meter.TooDeep:
		return &engine.Trap{Cause: engine.StackOverflow, Frames: frames}
	}
	if cause, ok := causes[strings.TrimPrefix(first, "wasm error: ")]; ok {
		return &engine.Trap{Cause: cause, Frames: frames}
	}
	return errors.New(first)
}

func (in *instance) Memory() []byte { return in.memory.data }

func (in *instance) Close() { _ = in.module.Close(in.ctx) }
