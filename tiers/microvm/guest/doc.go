// Package guest is the inside of a microVM, up to the agent. One program runs twice:
//
//   - As init it keeps root. It loads drivers, mounts the image, starts the agent
//     and waits. That is the state which is snapshotted. In each clone it renews
//     entropy and time, mounts what is the tool's own, and hands the agent the stream.
//   - As the agent it is process 1 of a namespace, confined as in any other sandbox.
//
// The boundary is the virtual machine. All this makes tools behave as they do
// in other tiers, and keeps the agent alive to name the limit that a tool passed.
package guest
