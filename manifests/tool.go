package manifests

import "io/fs"

// A Tool is a manifest with the very bytes that will run. It is read once,
// so a later change to its folder changes nothing. Treat it as immutable.
type Tool struct {
	Manifest

	// Module is the binary that Run.Wasm names.
	Module []byte
	// Imports is what Module imports, each as "module.name", sorted.
	Imports []string
	// Folder is the tool's folder, sorted by path, when it runs a Command or a Plugin.
	// It leaves out the manifest, tests.yaml, the lock file, .git and caches.
	Folder []FolderEntry
	// Digest is "sha256:" and the hex digest of Module or Folder.
	Digest string
	// ImageDigest pins an image that is kept in the tool's folder. Folder
	// leaves that image out, and Digest covers it.
	ImageDigest string
}

// A FolderEntry is one regular file of a tool's folder.
type FolderEntry struct {
	Path string      // relative, with forward slashes
	Mode fs.FileMode // 0o644 or 0o755
	Data []byte
}
