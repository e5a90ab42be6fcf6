package pluginrpc

// Tool is the service of a plugin in the process tier.
const Tool Service = "toolhost.tool.v1.Tool"

// The methods of [Tool].
const (
	// ToolOpen is a stream that takes the settings, as a JSON object, and gives one
	// reply. The plugin exits when the stream ends, which it does with the worker.
	ToolOpen = "Open"
	// ToolCall takes an input and gives a reply. Calls come one at a time.
	ToolCall = "Call"
)

// A reply is one of these bytes, and then a result or an error's message.
const (
	Succeeded byte = iota
	Failed
	Refused // the input was the caller's mistake
)

// EndOfLog is written to stderr before each reply, as the log and the reply travel apart.
const EndOfLog = "\x00toolhost:end\n"
