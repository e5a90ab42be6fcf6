package tiers

// An Event is news of a call that is still running: a line of its log, or its progress.
type Event struct {
	// Log is one line of the tool's stderr, as text and without its end. It is empty if Progress is set.
	Log string `json:"log,omitempty"`
	// Progress is set for a report of progress.
	Progress *Progress `json:"progress,omitempty"`
}

// Progress is what a tool reports with the stderr line "toolhost:progress DONE[/TOTAL] [text]".
type Progress struct {
	Done float64 `json:"done"`
	// Total is zero if the tool does not know it.
	Total   float64 `json:"total,omitempty"`
	Message string  `json:"message,omitempty"`
}
