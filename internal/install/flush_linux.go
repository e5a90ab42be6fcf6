package install

import (
	"os"

	"golang.org/x/sys/unix"
)

// flush writes a folder's contents to disk, so that a power cut cannot leave an
// entry whose files are empty. One call is far quicker than one for each file.
func flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}
