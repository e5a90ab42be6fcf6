package privilege

// Wanted is what an account must be able to read.
type Wanted struct {
	// Paths are files, and folders to list. Those that do not exist are passed over.
	Paths []string
	// Trees are folders with all that is in them, .git aside.
	Trees []string
}
