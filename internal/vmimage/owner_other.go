//go:build !unix

package vmimage

import "io/fs"

// owner is root where files have none. No microVM runs there.
func owner(fs.FileInfo) (uid, gid int) { return 0, 0 }
