package setup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/toolhost/toolhost/internal/install"
	"github.com/toolhost/toolhost/internal/vmimage"
)

// DefaultKernel is the [Options.Kernel] that goes back to the distribution's.
const DefaultKernel = "default"

// kernelPackages stand for the distribution's newest kernel for virtual machines: Debian's, then Ubuntu's.
var kernelPackages = []string{"linux-image-cloud-amd64", "linux-image-virtual"}

var kernelDependency = regexp.MustCompile(`Depends: (linux-(?:image|modules|binary)-\d\S+)`)

// microVM installs a VMM, unless there is one, and the guest's kernel.
func (in *installer) microVM(ctx context.Context) error {
	if runtime.GOARCH != "amd64" {
		in.Logger.Warn("the microvm tier needs x86-64, so it is left out")
		return nil
	}
	var err error
	if _, absent := exec.LookPath("firecracker"); absent != nil {
		err = in.apt.need(ctx, "qemu-system-x86_64", "qemu-system-x86")
	}
	if err == nil {
		err = in.kernel(ctx)
	}
	if errors.Is(err, errNoApt) {
		// The other tiers are no worse for it.
		in.Logger.Warn("the microvm tier is left out; install Firecracker or QEMU, and run `toolhost setup --kernel FILE`", "cause", err)
		return nil
	}
	return err
}

func (in *installer) kernel(ctx context.Context) error {
	decompress := func(program string, data []byte) ([]byte, error) {
		if err := in.apt.need(ctx, program, strings.Replace(program, "xz", "xz-utils", 1)); err != nil {
			return nil, err
		}
		cmd := exec.CommandContext(ctx, program, "-dc")
		cmd.Stdin = bytes.NewReader(data)
		return install.Output(cmd)
	}
	kernel, err := vmimage.InstalledKernel(in.Dir)
	switch {
	case in.Kernel != "" && in.Kernel != DefaultKernel:
		kernel, err = vmimage.InstallKernel(ctx, in.Dir, in.Kernel, in.KernelModules, fromOperator+in.Kernel, decompress)
	case in.Kernel == "" && err == nil && (strings.HasPrefix(kernel.Origin, fromOperator) || !in.Update):
	default:
		err = in.step("fetching the guest kernel", false, func() (err error) {
			kernel, err = in.distributionsKernel(ctx, decompress)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("guest kernel: %w", err)
	}
	in.Logger.Info("guest kernel is ready", "from", kernel.Origin)
	return nil
}

// distributionsKernel unpacks the packages, and installs none.
func (in *installer) distributionsKernel(ctx context.Context, decompress vmimage.Decompressor) (none vmimage.Kernel, _ error) {
	if err := in.apt.update(ctx); err != nil {
		return none, err
	}
	// The lock on setup keeps this folder ours.
	work := in.Dir.Path("kernel-download")
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o755)); err != nil {
		return none, err
	}
	defer os.RemoveAll(work)
	var packages []string
	for _, name := range kernelPackages {
		if packages = kernelParts(ctx, name); len(packages) > 0 {
			break
		}
	}
	if len(packages) == 0 {
		return none, fmt.Errorf("apt offers none of %s (bring your own: `toolhost setup --kernel FILE`)", strings.Join(kernelPackages, " and "))
	}
	download := exec.CommandContext(ctx, "apt-get", append([]string{"-q", "download"}, packages...)...)
	download.Dir = work
	if _, err := install.Output(download); err != nil {
		return none, err
	}
	debs, _ := filepath.Glob(filepath.Join(work, "*.deb"))
	for _, deb := range debs {
		if _, err := install.Output(exec.CommandContext(ctx, "dpkg-deb", "--extract", deb, work)); err != nil {
			return none, err
		}
	}
	images, _ := filepath.Glob(filepath.Join(work, "boot", "vmlinuz-*"))
	if len(images) != 1 {
		return none, fmt.Errorf("%s holds %d kernels (bring your own: `toolhost setup --kernel FILE`)", packages[0], len(images))
	}
	return vmimage.InstallKernel(ctx, in.Dir, images[0], work, fromPackages+strings.TrimSuffix(filepath.Base(debs[0]), ".deb"), decompress)
}

// kernelParts returns the packages of a kernel and its modules that a package leads to.
func kernelParts(ctx context.Context, name string) (parts []string) {
	cmd := exec.CommandContext(ctx, "apt-cache", "depends", "--important", name)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	text, _ := install.Output(cmd) // an unknown package has no parts
	for _, match := range kernelDependency.FindAllSubmatch(text, -1) {
		part := string(match[1])
		if parts = append(parts, part); strings.HasPrefix(part, "linux-image-") && !strings.ContainsAny(name[len("linux-image-"):][:1], "0123456789") {
			parts = append(parts, kernelParts(ctx, part)...)
		}
	}
	return parts
}

// guestFiles makes what a worker would otherwise make for its first tool.
func (in *installer) guestFiles(ctx context.Context) error {
	kernel, err := vmimage.InstalledKernel(in.Dir)
	if err != nil {
		return nil //nolint:nilerr // the tier was left out, and that has been said
	}
	return in.step("making the guest's disks", true, func() error {
		agent, err := in.Dir.Agent(ctx, in.Logger)
		if err == nil {
			_, err = vmimage.Initramfs(ctx, in.Dir, kernel, agent)
		}
		for _, r := range recipes {
			if img, absent := in.store.Builtin(r.name); err == nil && absent == nil {
				_, err = vmimage.RootDisk(ctx, in.Dir, img.Root)
			}
		}
		return err
	})
}
